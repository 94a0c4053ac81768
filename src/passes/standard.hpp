// The standard passes. Each edits a graph in place.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::passes {

void fold_constants(ir::Graph& graph);
/// Algebraic identities that hold in floating point too.
void simplify(ir::Graph& graph);
void merge_common_subexpressions(ir::Graph& graph);
/// Groups elementwise ops of one shape, and a matmul that feeds them, into `fused` ops.
void fuse(ir::Graph& graph);
/// Marks the outputs that can be written over an operand which nothing reads afterwards.
void mark_in_place(ir::Graph& graph);

/// An elementwise op that can be computed in float32 lanes, and so can be part of a `fused` op.
bool is_fusible(const ir::Graph& graph, const ir::Node& node);

}  // namespace gradcut::passes
