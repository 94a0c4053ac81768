// Activation checkpointing policies: which values to save for backward, and which to recompute.
#pragma once

#include <vector>

#include "autodiff/phases.hpp"
#include "gradcut/split.hpp"

namespace gradcut::autodiff {

/// The values that a policy allows to be saved.
Saveable choose_saved(const ir::Graph& graph, const std::vector<Phase>& phases, SavePolicy policy);

/// Makes the inner values of each recompute region unsaveable. `regions` has each node's region
/// number, or 0 outside any region. The user's marks on individual values take precedence.
void drop_region_interiors(const ir::Graph& graph, const std::vector<Phase>& phases,
                           const std::vector<std::uint32_t>& regions, Saveable& saveable);

/// Whether a node is a view of its first operand, or will become one. Saving a view would keep the
/// whole operand alive, and recomputing it is free.
bool is_view_of_first(const ir::Node& node);

}  // namespace gradcut::autodiff
