// The ops of a step, from the loss to the new weights.
#pragma once

#include <functional>

#include "gradcut/optimisers.hpp"

namespace gradcut::training {

struct Gradients {
  Values parameters;
  Values values;
};

/// The dtype of a weight's gradient, moments and arithmetic: float32 for all narrower floats.
inline DType master_dtype(DType weight) { return weight == f64 ? f64 : f32; }

/// The gradients of the parameters that are trained, each in its `master_dtype`. With
/// `options.loss_scaling` they are multiplied by its scale. With `scale`, backward runs on that
/// multiple of the loss, and the gradients are divided by it again.
Gradients append_gradients(Program& program, const Value& loss, const StepOptions& options,
                           const Value& scale = {});

/// Tells whether this process updates a parameter. An empty function stands for all parameters.
using OwnsParameter = std::function<bool(const std::string&)>;
void append_update(Program& program, Gradients gradients, const Optimiser& optimiser,
                   const StepOptions& options, const OwnsParameter& owns = {});

/// The names of the moments that an optimiser keeps for a parameter of this dtype, as
/// `optimiser.<moment>.<parameter>`.
std::vector<std::string> moments_of(const Optimiser& optimiser, const StepOptions& options,
                                    DType weight);
std::string moment_name(const std::string& moment, const std::string& parameter);

}  // namespace gradcut::training
