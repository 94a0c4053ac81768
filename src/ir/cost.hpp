// Rough costs of ops, for the save policy and for threading.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::ir {

/// The size that a dim which is not static is taken to have.
inline constexpr double assumed_dim = 32;

double estimated_size(const Dim& dim);
double estimated_count(const Shape& shape);
double estimated_bytes(const Type& type);

/// Arithmetic operations in one run of a node. A view has none. A custom op that does not say is
/// taken to be dear.
double estimated_flops(const Graph& graph, const Node& node);

}  // namespace gradcut::ir
