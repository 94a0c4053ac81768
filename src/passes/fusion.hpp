// What a `fused` op may hold. The pass that makes one and the back ends that run it share this.
#pragma once

#include <span>

#include "ir/graph.hpp"

namespace gradcut::passes {

inline constexpr std::size_t most_fused_ops = 64;
/// Counts the operands and the results.
inline constexpr std::size_t most_fused_operands = 119;

inline bool is_matmul(const ir::Node& node) { return node.is(op::matmul, op::mixed_matmul); }

/// Whether an op is elementwise and can be computed in float32 lanes. `dtypes` are those of its
/// operands and then that of its result.
bool is_fusible(const ir::OpRecord& op, std::span<const DType> dtypes);
bool is_fusible(const ir::Graph& graph, const ir::Node& node);

/// The matmul in a `fused` node. Null if it has none, or is another op.
const ir::Node* fused_matmul(const ir::Node& node);

/// Whether a `fused` node has the form that the pass gives it. One from a file or from a user's
/// pass may hold anything.
bool is_well_formed_fusion(const ir::Graph& graph, const ir::Node& node);

}  // namespace gradcut::passes
