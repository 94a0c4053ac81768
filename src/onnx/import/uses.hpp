// How a model uses each of its values, which says more about an initialiser than its elements do.
#pragma once

#include "onnx/import/preflight.hpp"

namespace gradcut::onnx {

/// A value with several uses has the last of them in this list.
enum class Use : std::uint8_t {
  none,
  /// Such as a shape, a bound or a scale.
  setting,
  /// Added, multiplied or joined to something, as a bias is, but a mask too.
  data,
  /// Where an operator takes its weights.
  weight,
  /// A batch norm's running mean or variance.
  statistic,
};

/// Uses are followed back through views, casts, subgraphs and functions, but not through the nodes
/// whose outputs are in `cut`.
std::map<std::string, Use> find_uses(const Model& model, const NodeList& nodes,
                                     const std::vector<std::string>& outputs,
                                     const std::set<std::string>& cut);

}  // namespace gradcut::onnx
