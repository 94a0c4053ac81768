// The families of cpu kernels. Each factory is given only steps that it can run.
#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

using Factory = std::unique_ptr<Kernel>(const StepView& step, const Machine& machine);

/// An elementwise op, or a `fused` one without a matmul.
Factory make_elementwise;
/// A matmul, or a `fused` op that has one.
Factory make_matmul;
/// sum, max and min.
Factory make_reduction;
/// softmax, log_softmax, cross_entropy and its gradient.
Factory make_softmax;
Factory make_adam;

}  // namespace gradcut::backend::cpu
