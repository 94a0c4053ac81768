// The standard passes. Each edits a graph in place, and returns false if it has changed nothing.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::passes {

bool fold_constants(ir::Graph& graph);
/// Algebraic identities that hold in floating point too.
bool simplify(ir::Graph& graph);
/// Makes one op of attention, and one of its gradient.
bool fuse_attention(ir::Graph& graph);
/// Does less work by scaling a sum instead of its terms, and by slicing a product's operand.
bool shrink(ir::Graph& graph);
/// Makes one product of a weight's gradients from many small uses, and one sum of a bias's.
bool merge_products(ir::Graph& graph);
/// Takes out of a scan what is the same on every turn, and the gradients of its weights.
bool hoist_from_loops(ir::Graph& graph);
/// Moves each update to where its gradient is made, while that is still in cache.
bool update_early(ir::Graph& graph);
/// For a program that is yet to be differentiated: makes one op of each spelt-out norm and GELU.
bool recognise_layers(ir::Graph& graph);
bool sink_transposes(ir::Graph& graph);
bool merge_common_subexpressions(ir::Graph& graph);
/// Groups elementwise ops of one shape, and a matmul that feeds them, into `fused` ops.
bool fuse(ir::Graph& graph);
/// Marks the outputs that can be written over an operand which nothing reads afterwards.
bool mark_in_place(ir::Graph& graph);

/// The op that a pass makes of others. The compiler skips the pass for a back end that would only
/// decompose that op again.
struct FusionPass {
  std::string_view name;
  ir::OpId op;
};
inline constexpr std::array fusion_passes{FusionPass{"attention", op::attention}};

}  // namespace gradcut::passes
