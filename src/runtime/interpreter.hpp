// Runs the stages of a plan in a frame whose buffers are bound.
#pragma once

#include "runtime/frame.hpp"

namespace gradcut::runtime {

enum class Half : std::uint8_t { forward, backward };

/// Runs one half of a plan. An Error from a kernel gets the op's name and line.
void interpret(Frame& frame, Half half);
/// Runs one half of a top-level plan on the host, with the threads that it and its blocks can use.
void interpret_on_team(Frame& frame, Half half);

/// Runs all of a kernel's tasks on the calling thread.
void run_serially(const backend::Kernel& kernel, const backend::Launch& launch);

}  // namespace gradcut::runtime
