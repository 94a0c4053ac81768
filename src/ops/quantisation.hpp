// Gradients through quantised values, which cannot carry any themselves.
#pragma once

#include "gradcut/value.hpp"

namespace gradcut::ops {

/// `cast(quantised, dtype)` for a float dtype. The gradient passes straight through each `quantise`
/// and `with_surrogate` that the value comes from, also across views, integer casts, sums,
/// products, and ops that select elements.
Value quantised_as_float(const Value& quantised, DType dtype);

/// Returns `integers`, marked so that `quantised_as_float` sends their gradient to the floats
/// `surrogate`. The surrogate is computed only as far as backward reads it.
Value with_surrogate(const Value& integers, const Value& surrogate);

}  // namespace gradcut::ops
