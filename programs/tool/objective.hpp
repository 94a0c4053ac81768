// A model, with its data fitted to its inputs and a loss after its first output.
#pragma once

#include "tool/training_data.hpp"

namespace tool {

struct ObjectiveRequest {
  /// One of `loss_names()`, or an output of the model.
  std::string loss;
  /// Multiplies the data of the inputs that are floats.
  double scale = 1;
  double smoothing = 0;
};

const std::vector<std::string>& loss_names();
bool needs_target(const std::string& loss);

/// Takes the data's tensors, and has the model's state under the same names. `fitted` gets the type
/// in which each reaches the model.
gradcut::Program make_objective(const gradcut::Program& model, const MappedData& data,
                                const ObjectiveRequest& request,
                                std::map<std::string, gradcut::Type>& fitted);

/// The model with a new linear layer, `head.weight` and `head.bias`, whose result `logits` is its
/// only output. That takes the first output's mean over an image, or over the unmasked tokens.
gradcut::Program with_head(gradcut::Program model, std::int64_t outputs, std::uint64_t seed);

}  // namespace tool
