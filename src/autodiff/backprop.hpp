// The reverse-mode sweep. It prunes, accumulates and undoes broadcasting, so that no rule has to.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace gradcut::autodiff {

/// Appends the ops that carry each seed from its `ys` back to the `xs`. A gradient is undefined
/// where no differentiable path leads to it. Paths through nodes before `first_node` do not count.
std::vector<Value> backprop(ir::Graph& graph, const std::vector<Value>& ys,
                            const std::vector<Value>& seeds, const std::vector<Value>& xs,
                            std::size_t first_node = 0);

}  // namespace gradcut::autodiff
