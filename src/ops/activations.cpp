// The linear layer and the activations that are no ops of their own. Fusion makes each one kernel.

#include <cmath>
#include <numbers>

#include "gradcut/functional.hpp"
#include "ops/define.hpp"
#include "ops/site.hpp"

namespace gradcut {
namespace {

template <class Formula>
Value activation(std::string_view op, const Operand& x, const Formula& formula) {
  const ops::Site site(op, x);
  return formula(site.real(x));
}

/// A clamp with no gradient on its limits.
Value clipped(const Value& x, double low, double high) {
  return where(x <= low, low, where(x >= high, high, x));
}

}  // namespace

Value linear(const Operand& x, const Value& weight, const Value& bias) {
  const Operand second(weight);
  const ops::Site site("linear", {&x, &second});
  const Value value = site.value(x);
  if (weight.rank() != 2 || value.rank() == 0 || !maybe_equal(value.dim(-1), weight.dim(1))) {
    site.refuse("the last dim of {} must be the second of the matrix {}", ops::describe(value),
                ops::describe(weight));
  }
  const Value product = matmul(value, transpose(weight));
  return bias.defined() ? product + bias : product;
}

Value gelu(const Operand& x, Gelu form) {
  return activation("gelu", x, [&](const Value& v) {
    constexpr double root_half = std::numbers::sqrt2 / 2;
    const Value step =
        form == Gelu::erf
            ? erf(v * root_half)
            : tanh(v * (1 + 0.044715 * (v * v)) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi));
    return v * (step * 0.5 + 0.5);
  });
}

Value silu(const Operand& x) {
  return activation("silu", x, [](const Value& v) { return v * sigmoid(v); });
}
Value mish(const Operand& x) {
  return activation("mish", x, [](const Value& v) { return v * tanh(softplus(v)); });
}

Value leaky_relu(const Operand& x, const Operand& slope) {
  return activation("leaky_relu", x, [&](const Value& v) { return where(v > 0, v, v * slope); });
}

Value elu(const Operand& x, double alpha) {
  // The exponential never sees a large number, whose infinity would make the gradient NaN.
  return activation(
      "elu", x, [&](const Value& v) { return where(v > 0, v, expm1(where(v > 0, 0, v)) * alpha); });
}

Value selu(const Operand& x) {
  return activation("selu", x,
                    [](const Value& v) { return elu(v, 1.6732632423543772) * 1.0507009873554805; });
}

Value softplus(const Operand& x) {
  // Each side of 0 is a whole formula, so that derivatives of every order are right at 0 too.
  return activation("softplus", x, [](const Value& v) {
    return where(v > 0, v, 0) + log1p(exp(where(v > 0, -v, v)));
  });
}

Value log_sigmoid(const Operand& x) {
  return activation("log_sigmoid", x, [](const Value& v) { return -softplus(-v); });
}
Value relu6(const Operand& x) {
  return activation("relu6", x, [](const Value& v) { return clipped(v, 0, 6); });
}
Value hard_sigmoid(const Operand& x) {
  return activation("hard_sigmoid", x, [](const Value& v) { return clipped(v + 3, 0, 6) / 6; });
}
Value hard_swish(const Operand& x) {
  return activation("hard_swish", x, [](const Value& v) { return v * hard_sigmoid(v); });
}

Value glu(const Operand& x, std::int64_t axis) {
  return activation("glu", x, [&](const Value& v) {
    const Values halves = chunk(v, 2, axis);
    return halves[0] * sigmoid(halves[1]);
  });
}

}  // namespace gradcut
