// The gradients of the control-flow ops. Each replays its block, differentiates the copy, and makes
// the result the block of a new op.
#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace gradcut::autodiff {

/// Differentiates ops that were emitted after `xs`.
using InnerSweep = std::function<Values(const Values& ys, const Values& seeds, const Values& xs)>;

/// The gradients of the node at `index`. A loop gains extra outputs, which save what backward needs
/// from each iteration. A branch is recomputed instead.
Values control_gradient(ir::Graph& graph, std::size_t index, const GradientCall& call,
                        const InnerSweep& sweep);

}  // namespace gradcut::autodiff
