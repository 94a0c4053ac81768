// Constant folding: runs one op on constants while a program is built or simplified.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace gradcut::ops {

/// The outputs of a node, if its operands are constants and the result is worth storing: no larger
/// than they are, or small. Otherwise nothing. An op that refuses its operands is left to the call.
std::vector<Tensor> fold(const ir::Graph& graph, const ir::Node& node);

}  // namespace gradcut::ops
