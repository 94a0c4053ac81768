// Weakly typed floats, as in JAX: those that are made from C++ numbers, integers and booleans
// alone, such as `sqrt(2.0)` or `arange(n) * 0.1`. No tensor has decided their dtype, so they take
// that of the float that they meet. One that is float32 and meets float64 is computed again in
// float64, and not converted, so that it has all of its digits.
#pragma once

#include "ops/call_site.hpp"

namespace gradcut::ops {

bool is_weak(const Value& value);

/// Whether the float outputs of a node are weakly typed, as all of its float operands are.
bool gives_weak_floats(const ir::Graph& graph, const ir::Node& node);
/// Notes that `value` is weakly typed. `recipe` gives it in float64, from its operands in float64.
void mark_weak(const Value& value, ir::Node recipe);
/// Notes that `copy`, which has the elements of `original`, is weakly typed if that is.
void inherit_weakness(const Value& copy, const Value& original);

/// A weakly typed float32 value, computed in float64.
Value widened(const CallSite& site, const Value& value);

}  // namespace gradcut::ops
