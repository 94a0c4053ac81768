// How a model uses each of its values, which says more about an initialiser than its elements do.
#pragma once

#include "onnx/import/preflight.hpp"

namespace gradcut::onnx {

/// The kinds of use. A value with several uses gets the one that comes last in this list.
enum class Use : std::uint8_t {
  none,
  /// The value configures an operator, as a shape, a bound or a scale does.
  setting,
  /// The value is added to, multiplied by or joined to another. Both biases and masks are.
  data,
  /// The value is an operator's weight input.
  weight,
  /// A batch norm's running mean or variance.
  statistic,
};

/// Finds the use of each value. Uses are followed back through views, casts, subgraphs and
/// functions, but not through the nodes whose outputs are in `cut`.
std::map<std::string, Use> find_uses(const Model& model, const NodeList& nodes,
                                     const std::vector<std::string>& outputs,
                                     const std::set<std::string>& cut);

}  // namespace gradcut::onnx
