// The reference back end: each op's plain kernel, on one thread. It is the oracle for the other
// back ends, and runs the ops that they have no kernel for.
#pragma once

#include <memory>

#include "backend/backend.hpp"

namespace gradcut::backend::reference {

std::unique_ptr<Backend> make_backend();

/// Wraps a step's plain kernel. It never returns null for an op that has one.
std::unique_ptr<Kernel> prepare(const StepView& step);

/// A slot's elements, given the address of the first.
View view_of(const plan::Slot& slot, void* data);

/// If a custom kernel has pointed an output at other memory, copies it to its planned place.
void settle_output(const View& given, const View& planned, std::size_t index);

}  // namespace gradcut::backend::reference
