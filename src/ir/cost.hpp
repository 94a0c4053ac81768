// Rough costs of ops, for the save policy and for threading.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::ir {

/// The size that is assumed for a dim which is not static.
inline constexpr double assumed_dim = 32;

double estimated_size(const Dim& dim);
double estimated_count(const Shape& shape);
double estimated_bytes(const Type& type);

/// The arithmetic operations in one run of a node. A view has none. A custom op that declares no
/// cost is assumed to be expensive.
double estimated_flops(const Graph& graph, const Node& node);

}  // namespace gradcut::ir
