// An exporter may merge equal initialisers without leaving an Identity behind. That befalls layers
// that start equal, and the norms and biases of a new model, which are all zeros or all ones.
#pragma once

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

struct Separated {
  /// It computes the same.
  Model model;
  /// The values that it has gained.
  std::vector<std::string> added = {};
  /// The parameters of layers that were merged with equal ones, and could not be parted.
  std::vector<std::string> still_merged = {};
};

/// Gives each parameter a value of its own: one that was merged with another is an Identity of
/// that. With a signature it also brings back parameters that the exporter dropped or repeated.
/// Without one, only vectors of zeros or of ones that are named as weights are taken to be merged,
/// and their copies are named `<name>#2` and so on.
Separated with_merged_weights_apart(const Model& model);

}  // namespace gradcut::onnx
