// The topological sort of the ops, which a file may list in any order.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace gradcut::formats {

/// Appends the nodes to the graph in topological order. An order that is already valid is kept. If
/// there is a cycle, the error lists its values.
void append_in_order(ir::Graph& graph, std::vector<ir::Node> nodes);

}  // namespace gradcut::formats
