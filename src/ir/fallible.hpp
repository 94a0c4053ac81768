// Which ops of a program can refuse their values. State may be written only after the last.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::ir {

/// By node. The gradient of a lookup is not among them if its indices have passed the lookup.
std::vector<bool> fallible_nodes(const Graph& graph);

}  // namespace gradcut::ir
