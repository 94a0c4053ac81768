// What to save and what to recompute.
#pragma once

#include <vector>

#include "autodiff/phases.hpp"
#include "gradcut/split.hpp"

namespace gradcut::autodiff {

/// The choice of one policy.
Saveable choose_saved(const ir::Graph& graph, const std::vector<Phase>& phases, SavePolicy policy);

/// Makes the inner values of each region unsaveable. `regions` has a number for each node, and 0
/// outside any. What the user has marked value by value stays as marked.
void drop_region_interiors(const ir::Graph& graph, const std::vector<Phase>& phases,
                           const std::vector<std::uint32_t>& regions, Saveable& saveable);

/// A view, or what will become one. Saving it would keep all of its operand, and it costs nothing
/// to make again.
bool is_view_of_first(const ir::Node& node);

}  // namespace gradcut::autodiff
