// Mixed precision: running an op in a different floating-point dtype than it was written in.
#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace gradcut::passes {

/// Computes the chosen nodes in float32, between casts, where they have 16-bit float operands.
void widen_halves(ir::Graph& graph, const std::function<bool(const ir::Node&)>& chosen);

}  // namespace gradcut::passes
