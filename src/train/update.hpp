// The ops of a step, from the loss to the new weights.
#pragma once

#include <functional>

#include "gradcut/optimisers.hpp"

namespace gradcut::training {

struct Gradients {
  Values parameters;
  Values values;
};

/// Of the parameters that are trained, and times the scale of the loss if it has one.
Gradients append_gradients(Program& program, const Value& loss, const StepOptions& options);

/// Whether this process updates a parameter. Empty stands for all.
using Owns = std::function<bool(const std::string&)>;
void append_update(Program& program, Gradients gradients, const Optimiser& optimiser,
                   const StepOptions& options, const Owns& owns = {});

/// What it keeps for each parameter, as `optimiser.<moment>.<parameter>`.
std::vector<std::string> moments_of(const Optimiser& optimiser, const StepOptions& options);
std::string moment_name(const std::string& moment, const std::string& parameter);

}  // namespace gradcut::training
