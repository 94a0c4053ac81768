// Running the stages of a plan in a scope whose buffers are bound.
#pragma once

#include "runtime/scope.hpp"

namespace gradcut::runtime {

class Checker;

enum class Half : std::uint8_t { forward, backward };

/// `checker` is null unless checked mode is on. An Error from a kernel gets the op's name and line.
void interpret(Scope& scope, Half half, Checker* checker);

/// Runs all of a kernel's tasks on the calling thread.
void run_serially(const backend::Kernel& kernel, const backend::Launch& launch);

}  // namespace gradcut::runtime
