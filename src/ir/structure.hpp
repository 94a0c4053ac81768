// Whether two programs can share their plans.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::ir {

/// Whether two programs were built alike, whatever tensors their parameters and buffers hold.
bool same_structure(const Graph& a, const Graph& b);

}  // namespace gradcut::ir
