#include "passes/fusion.hpp"

#include <algorithm>

#include "base/dtypes.hpp"
#include "ir/blocks.hpp"

namespace gradcut::passes {

bool is_fusible(const ir::OpRecord& op, std::span<const DType> dtypes) {
  if (op.kind != ir::OpKind::elementwise) return false;
  const auto fits_lanes = [](DType dtype) {
    return dtype == f32 || dtype == boolean || is_half(dtype);
  };
  // A cast to float32 converts its operand as it loads it.
  if (op.id == op::cast && dtypes.back() == f32) return true;
  return std::ranges::all_of(dtypes.last(2), fits_lanes);
}

bool is_fusible(const ir::Graph& graph, const ir::Node& node) {
  return !node.inputs.empty() &&
         is_fusible(*node.op, std::array{graph.type(node.inputs.back()).dtype,
                                         graph.type(node.outputs[0]).dtype});
}

const ir::Node* fused_matmul(const ir::Node& node) {
  if (!node.is(op::fused)) return nullptr;
  const std::vector<ir::Node>& nodes = ir::block_of(node.attributes, attr::body_block).nodes;
  const auto found = std::ranges::find_if(nodes, is_matmul);
  return found == nodes.end() ? nullptr : &*found;
}

bool is_well_formed_fusion(const ir::Graph& graph, const ir::Node& node) {
  const ir::Graph& body = ir::block_of(node.attributes, attr::body_block);
  if (node.inputs.size() + node.outputs.size() > most_fused_operands ||
      body.nodes.size() > most_fused_ops)
    return false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (body.type(body.sources[i].value) != graph.type(node.inputs[i])) return false;
  }
  const ir::Node* matmul = fused_matmul(node);
  const auto is_input = [&](ir::ValueId id) { return body.values[id].source != ir::none; };
  const auto fits = [&](const ir::Node& inner) {
    const Type& type = body.type(inner.outputs[0]);
    if (type.shape != graph.type(node.outputs[0]).shape) return false;
    return &inner == matmul ? type.dtype == f32 && std::ranges::all_of(inner.inputs, is_input)
                            : is_fusible(body, inner);
  };
  return std::ranges::all_of(body.nodes, fits) &&
         std::ranges::none_of(body.results, is_input, &ir::Result::value);
}

}  // namespace gradcut::passes
