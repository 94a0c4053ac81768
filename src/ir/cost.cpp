#include "ir/cost.hpp"

#include <algorithm>

namespace gradcut::ir {

double estimated_size(const Dim& dim) {
  return dim.is_static() ? static_cast<double>(dim.size()) : assumed_dim;
}

double estimated_count(const Shape& shape) {
  double count = 1;
  for (const Dim& dim : shape) count *= estimated_size(dim);
  return count;
}

double estimated_bytes(const Type& type) {
  return estimated_count(type.shape) * static_cast<double>(element_bytes(type.dtype));
}

double estimated_flops(const Graph& graph, const Node& node) {
  if (node.op->cost) return node.op->cost(graph.signature(node));
  if (node.op->kind == OpKind::view || node.op->kind == OpKind::given) return 0;
  double largest = 0;
  for (const ValueId id : node.outputs) {
    largest = std::max(largest, estimated_count(graph.type(id).shape));
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.reads(i)) continue;
    largest = std::max(largest, estimated_count(graph.type(node.inputs[i]).shape));
  }
  constexpr double unknown_kernel = 20;
  return node.op->custom ? unknown_kernel * largest : largest;
}

}  // namespace gradcut::ir
