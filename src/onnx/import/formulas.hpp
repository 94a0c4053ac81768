// Formulas that several operators share, written to hold over the whole range of a float.
#pragma once

#include "gradcut/ops.hpp"

namespace gradcut::onnx {

using Formula = Value (*)(const Value&);

/// `function(x)`, elementwise, differentiated as `derivative(x)`. It is for a formula whose own ops
/// would give a gradient that cancels, overflows or is NaN somewhere.
Value with_derivative(const Value& x, Formula function, Formula derivative);

Value softsign(const Value& x);

/// A power of two that scales the elements along some axes so that their squares neither overflow
/// nor underflow. It is 1 for numbers of ordinary size. The axes stay as dims of 1.
Value scale_for_squares(const Value& x, const Ints& axes);
/// The L2 norm over some axes, which stay as dims of 1. Its gradient at zero is zero.
Value l2_norm(const Value& x, const Ints& axes);

}  // namespace gradcut::onnx
