// An exporter may merge equal initialisers without leaving an Identity behind. This happens to
// layers that start equal, and to the norms and biases of a new model, which are all zeros or ones.
#pragma once

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

struct UnmergedModel {
  /// The rewritten model, which computes the same as the original.
  Model model;
  /// The names of the values that were added to the model.
  std::vector<std::string> added = {};
  /// The parameters of layers that were merged with equal ones and could not be separated.
  std::vector<std::string> still_merged = {};
};

/// Gives each parameter a value of its own: a parameter that was merged with another becomes an
/// Identity of the other. If the model has a graph signature, parameters that the exporter dropped
/// or repeated are restored too. Without a signature, only vectors of zeros or of ones that are
/// named like weights are assumed to be merged, and their copies are named `<name>#2` and so on.
UnmergedModel unmerge_weights(const Model& model);

}  // namespace gradcut::onnx
