// The standard passes. Each edits a graph in place, and returns false if it has changed nothing.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::passes {

bool fold_constants(ir::Graph& graph);
/// Algebraic identities that hold in floating point too.
bool simplify(ir::Graph& graph);
bool sink_transposes(ir::Graph& graph);
bool merge_common_subexpressions(ir::Graph& graph);
/// Groups elementwise ops of one shape, and a matmul that feeds them, into `fused` ops.
bool fuse(ir::Graph& graph);
/// Marks the outputs that can be written over an operand which nothing reads afterwards.
bool mark_in_place(ir::Graph& graph);

/// An elementwise op that can be computed in float32 lanes, and so can be part of a `fused` op.
bool is_fusible(const ir::Graph& graph, const ir::Node& node);

}  // namespace gradcut::passes
