// Weakly typed floats, as in JAX: floats that are made only from C++ numbers, integers and
// booleans, such as `sqrt(2.0)` or `arange(n) * 0.1`. No tensor has fixed their dtype, so they take
// the dtype of the float that they are combined with. A weak float32 that meets a float64 is
// recomputed in float64 rather than converted, so that it has full precision.
#pragma once

#include "ops/call_site.hpp"

namespace gradcut::ops {

bool is_weak(const Value& value);

/// Whether a node's float outputs are weakly typed, which needs all of its float operands to be.
bool gives_weak_floats(const ir::Graph& graph, const ir::Node& node);
/// Notes that `value` is weakly typed. `recipe` gives it in float64, from its operands in float64.
void mark_weak(const Value& value, ir::Node recipe);
/// Marks `copy`, which has the elements of `original`, as weakly typed if `original` is.
void inherit_weakness(const Value& copy, const Value& original);

/// A weakly typed float32 value, computed in float64.
Value widened(const CallSite& site, const Value& value);

}  // namespace gradcut::ops
