// The reference back end: each op's plain kernel, on one thread. It is the oracle for the others,
// and runs what they have no kernel for.
#pragma once

#include <memory>

#include "backend/backend.hpp"

namespace gradcut::backend::reference {

std::unique_ptr<Backend> make_backend();

/// Never null for an op that has a plain kernel.
std::unique_ptr<Kernel> prepare(const StepView& step);

/// A slot's elements, given the address of the first.
View view_of(const plan::Slot& slot, void* data);

/// Copies an output that a custom kernel has pointed elsewhere to where it was planned.
void settle_output(const View& given, const View& planned, std::size_t index);

}  // namespace gradcut::backend::reference
