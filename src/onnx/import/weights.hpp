// Deciding what each initialiser is: a weight to train, a view of one, a statistic, or a constant.
#pragma once

#include "base/names.hpp"
#include "onnx/import/preflight.hpp"
#include "onnx/weights/ties.hpp"

namespace gradcut::onnx {

struct Weights {
  /// The initialisers that the nodes use, in the file's order, with the untied ones last.
  std::vector<Initialiser> initialisers;
  std::map<std::string, Tensor> tensors;
  /// The outputs of the Identity and Constant nodes that have been lifted to initialisers.
  std::set<std::string> lifted;
  /// The tie of each initialiser whose role is `tied`.
  std::map<std::string, Tie> ties;
  std::vector<std::pair<std::string, std::string>> untied;
  std::vector<std::pair<std::string, std::string>> transposed;
  std::vector<std::string> left_out;
};

Weights sort_weights(const Model& model, const NodeList& nodes,
                     const std::vector<std::string>& outputs, const ImportOptions& options);

/// The dtype that the options give a tensor of the file.
DType converted(DType dtype, const ImportOptions& options);

/// The tensor of a Constant node, if it holds floats.
std::optional<Tensor> floats_in(const Node& node);

}  // namespace gradcut::onnx
