// Finds the ops that can fail at run time. State may be written only after the last of them.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::ir {

/// Whether each node can fail. A lookup's gradient cannot, if the lookup has checked the same
/// indices.
std::vector<bool> fallible_nodes(const Graph& graph);

}  // namespace gradcut::ir
