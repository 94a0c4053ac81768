// The gradients of the ops that run blocks. Each replays its block, differentiates the copy, and
// makes that the block of a new op.
#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace gradcut::autodiff {

/// Differentiates ops that were emitted after `xs`.
using InnerSweep = std::function<Values(const Values& ys, const Values& seeds, const Values& xs)>;

/// The gradients of the node at `index`. A loop gets further outputs: what backward needs of each
/// iteration. A branch is run again instead.
Values control_gradient(ir::Graph& graph, std::size_t index, const GradientCall& call,
                        const InnerSweep& sweep);

}  // namespace gradcut::autodiff
