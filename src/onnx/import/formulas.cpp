#include "onnx/import/formulas.hpp"

#include <cmath>

#include "gradcut/autodiff.hpp"

namespace gradcut::onnx {

Value with_derivative(const Value& x, Formula function, Formula derivative) {
  if (x.known().defined()) return function(x);  // so that a constant is folded
  return with_gradient(
      {x}, [&](const Values& inputs) { return Values{function(inputs[0])}; },
      [&](const GradientCall& call) {
        return Values{call.seeds[0] * derivative(call.inputs[0])};
      })[0];
}

Value softsign(const Value& x) {
  return with_derivative(
      x, [](const Value& v) { return v / (1 + abs(v)); },
      [](const Value& v) {
        const Value root = 1 / (1 + abs(v));
        return root * root;
      });
}

Value scale_for_squares(const Value& x, const Ints& axes) {
  // The exponents are those for float32. float64 has eight times the range.
  const auto two_to = [&](int exponent) {
    return constant(scalar(std::ldexp(1.0, exponent * (x.dtype() == f64 ? 8 : 1))).to(x.dtype()));
  };
  const Value total = sum(abs(x), axes, true);
  return where(total > two_to(50), two_to(-80),
               where((total > 0) & (total < two_to(-30)), two_to(90), two_to(0)));
}

Value l2_norm(const Value& x, const Ints& axes) {
  const Value scale = scale_for_squares(x, axes);
  return norm(x * scale, axes, true) / scale;
}

}  // namespace gradcut::onnx
