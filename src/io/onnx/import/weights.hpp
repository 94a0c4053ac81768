// Deciding what each initialiser is: a weight to train, a statistic, or a constant.
#pragma once

#include "base/names.hpp"
#include "io/onnx/import/survey.hpp"

namespace gradcut::onnx {

struct Weights {
  /// Those that the nodes use, in the file's order, with the untied ones last.
  std::vector<Initialiser> initialisers;
  std::map<std::string, Tensor> tensors;
  /// The outputs of the Identity nodes that are initialisers now.
  std::set<std::string> copies;
  std::vector<std::pair<std::string, std::string>> untied;
  std::vector<std::pair<std::string, std::string>> transposed;
};

Weights sort_weights(const Model& model, const NodeList& nodes,
                     const std::vector<std::string>& outputs, const ImportOptions& options);

/// The dtype that the options give a tensor of the file.
DType converted(DType dtype, const ImportOptions& options);

}  // namespace gradcut::onnx
