// Removes the backward work of outputs that have no seed.
//
// Zeros in place of a seed are not enough, since 0 times an infinite derivative is NaN. So these
// functions follow the absent seeds through the ops, branches and loops of a backward pass, and
// insert true zeros wherever a value that depends only on absent seeds flows into one that does
// not.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace gradcut::autodiff {

/// Edits a backward half so that it reads none of the `absent` seeds. Its sources, and the order
/// and types of its results, are unchanged.
void drop_absent_seeds(ir::Graph& backward, const std::vector<ir::ValueId>& absent);

/// What one gradient rule has emitted.
struct EmittedRule {
  std::size_t first_node = 0;
  Values seeds = {};
  /// The zeros that the rule was given for outputs with no seed.
  Values zeros = {};
  /// Whether the op is a branch or a loop, whose gradient makes zeros of its own.
  bool is_control = false;
};

/// Returns the rule's gradients without the contribution of the outputs that had no seed. A
/// gradient with no other contribution becomes undefined.
Values drop_absent_seeds(ir::Graph& graph, const EmittedRule& rule, Values gradients);

}  // namespace gradcut::autodiff
