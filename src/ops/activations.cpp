// The linear layer and the activations. Most emit primitives, which fusion makes one kernel.

#include <cmath>
#include <numbers>
#include <variant>

#include "gradcut/functional.hpp"
#include "ops/call_site.hpp"
#include "ops/elementwise.hpp"

namespace gradcut {
namespace {

constexpr double root_half = std::numbers::sqrt2 / 2;
constexpr double peak_density = std::numbers::inv_sqrtpi * root_half;

/// The normal distribution function and its density.
Value normal_cdf(const Value& x) { return erf(x * root_half) * 0.5 + 0.5; }
Value density(const Value& x) { return exp(x * x * -0.5) * peak_density; }

template <class Formula>
Value activation(std::string_view op, const Operand& x, const Formula& formula) {
  const ops::CallSite site(op, x);
  return formula(site.real(x));
}

/// A clamp with no gradient on its limits.
Value clipped(const Value& x, double low, double high) {
  return where(x <= low, low, where(x >= high, high, x));
}

}  // namespace

void ops::define_activations(OpList& ops) {
  // With its own kernel, gelu is faster to recompute than to write to main memory and read back.
  constexpr double flops = 7;
  add_elementwise<Accepts::floats>(
      ops, op::gelu,
      {.summary = "x times the normal distribution function of x.",
       .operands = 1,
       .flops = flops,
       .gradient = [](const GradientCall& call) -> Values {
         return {call.seeds[0] * emit(op::gelu_slope, call.inputs)};
       },
       .decompose = [](const Values& in,
                       const Attributes&) { return Values{in[0] * normal_cdf(in[0])}; }},
      [](double x) { return x * 0.5 * std::erfc(-x * root_half); });
  add_elementwise<Accepts::floats>(ops, op::gelu_slope,
                                   {.summary = "The derivative of gelu.",
                                    .operands = 1,
                                    .flops = flops,
                                    .gradient = [](const GradientCall& call) -> Values {
                                      const Value& x = call.inputs[0];
                                      return {call.seeds[0] * (density(x) * (2 - x * x))};
                                    },
                                    .decompose =
                                        [](const Values& in, const Attributes&) {
                                          return Values{normal_cdf(in[0]) + in[0] * density(in[0])};
                                        }},
                                   [](double x) {
                                     return 0.5 * std::erfc(-x * root_half) +
                                            x * peak_density * std::exp(x * x / -2);
                                   });
}

Value linear(const Operand& x, const Value& weight, const Value& bias) {
  const Operand second(weight);
  const ops::CallSite site("linear", {&x, &second});
  const Value value = site.value(x);
  if (weight.rank() != 2 || value.rank() == 0 || !maybe_equal(value.dim(-1), weight.dim(1))) {
    site.refuse("the last dim of {} must be the second of the matrix {}", ops::describe(value),
                ops::describe(weight));
  }
  const Value product = matmul(value, transpose(weight));
  return bias.defined() ? product + bias : product;
}

Value gelu(const Operand& x, GeluForm form) {
  const ops::CallSite site("gelu", x);
  const Value v = site.real(x);
  if (form == GeluForm::erf) return site.emit(op::gelu, {v});
  // tanh is flat long before the limit, and a square that overflowed would make the gradient NaN.
  const Value square = v * v;
  return v *
         (tanh(v * (1 + 0.044715 * where(square > 1e4, 1e4, square)) * (2 * peak_density)) * 0.5 +
          0.5);
}

Value silu(const Operand& x) {
  return activation("silu", x, [](const Value& v) { return v * sigmoid(v); });
}
Value mish(const Operand& x) {
  return activation("mish", x, [](const Value& v) { return v * tanh(softplus(v)); });
}

Value leaky_relu(const Operand& x, const Operand& slope) {
  // A slope that is a Value has a gradient, which an infinite positive input must not reach.
  const bool is_learnt = std::holds_alternative<Value>(slope.content());
  return activation("leaky_relu", x, [&](const Value& v) {
    return where(v > 0, v, (is_learnt ? where(v > 0, 0, v) : v) * slope);
  });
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
  // Each side of 0 is a complete formula, so that derivatives of every order are right at 0 too.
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
