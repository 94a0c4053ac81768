// Reading patterns off a graph, from a value back to its operands.
#pragma once

#include <optional>
#include <string_view>

#include "ir/graph.hpp"

namespace gradcut::passes {

/// The node that makes a value, if it is of this op. Emitting invalidates it.
inline const ir::Node* made_by(const ir::Graph& graph, ir::ValueId id, std::string_view op) {
  const ir::Node* node = graph.producer(id);
  return node != nullptr && node->is(op) ? node : nullptr;
}

/// The number that a value holds, if it is a constant of one element.
inline std::optional<double> number_in(const ir::Graph& graph, ir::ValueId id) {
  const Tensor* tensor = graph.constant(id);
  if (tensor == nullptr || tensor->count() != 1) return std::nullopt;
  return tensor->item();
}

}  // namespace gradcut::passes
