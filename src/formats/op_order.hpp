// Putting ops that a file lists in any order into one in which they can run.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace gradcut::formats {

/// Appends the nodes to the graph. An order that works is kept as it is. Throws an error that
/// follows a cycle, if there is one.
void append_in_order(ir::Graph& graph, std::vector<ir::Node> nodes);

}  // namespace gradcut::formats
