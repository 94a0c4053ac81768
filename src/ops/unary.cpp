// Elementwise functions of one operand.
#include <cmath>
#include <numbers>

#include "ops/elementwise.hpp"
#include "ops/op_builder.hpp"

namespace gradcut {
namespace ops {
namespace {

/// A gradient rule from a function of the seed, the operand and the result.
decltype(OpDef::gradient) rule(Value (*gradient)(const Value& g, const Value& x, const Value& y)) {
  return [gradient](const GradientCall& call) -> Values {
    return {gradient(call.seeds[0], call.inputs[0], call.outputs[0])};
  };
}

using In = const Value&;

void define_arithmetic(OpList& ops) {
  add_elementwise<Accepts::numbers>(
      ops, {"neg", "The negative.", 1, 1, rule([](In g, In, In) { return -g; })},
      [](auto x) { return -wrapping(x); });
  add_elementwise<Accepts::numbers>(
      ops, {"abs", "The absolute value.", 1, 1, rule([](In g, In x, In) { return g * sign(x); })},
      []<class T>(T x) { return std::signbit(x) ? -wrapping(x) : wrapping(x); });
  add_elementwise<Accepts::numbers>(ops,
                                    {"relu", "The larger of x and 0.", 1, 1,
                                     rule([](In g, In, In y) { return where(y <= 0, 0, g); })},
                                    []<class T>(T x) { return x <= 0 ? T{0} : x; });
  add_elementwise<Accepts::numbers>(ops, {"sign", "-1, 0 or 1.", 1, 1, zero_gradient},
                                    []<class T>(T x) {
                                      if (x > 0) return T{1};
                                      return x == 0 || std::isnan(x) ? x : static_cast<T>(-1);
                                    });
  add_elementwise<Accepts::floats>(ops, {"floor", "Rounds down.", 1, 1, zero_gradient},
                                   [](double x) { return std::floor(x); });
  add_elementwise<Accepts::floats>(ops, {"ceil", "Rounds up.", 1, 1, zero_gradient},
                                   [](double x) { return std::ceil(x); });
  add_elementwise<Accepts::floats>(
      ops, {"round", "Rounds to the nearest integer, halves to even.", 1, 1, zero_gradient},
      [](double x) { return std::isinf(x) ? x : std::copysign(x - std::remainder(x, 1.0), x); });
}

void define_functions(OpList& ops) {
  constexpr double dear = 12;
  constexpr Accepts floats = Accepts::floats;
  add_elementwise<floats>(
      ops, {"exp", "e to the power x.", 1, dear, rule([](In g, In, In y) { return g * y; })},
      [](double x) { return std::exp(x); });
  add_elementwise<floats>(
      ops, {"log", "The natural logarithm.", 1, dear, rule([](In g, In x, In) { return g / x; })},
      [](double x) { return std::log(x); });
  add_elementwise<floats>(ops,
                          {"expm1", "exp(x) - 1, precise near 0.", 1, dear,
                           rule([](In g, In x, In) { return g * exp(x); })},
                          [](double x) { return std::expm1(x); });
  add_elementwise<floats>(ops,
                          {"log1p", "log(1 + x), precise near 0.", 1, dear,
                           rule([](In g, In x, In) { return g / (1 + x); })},
                          [](double x) { return std::log1p(x); });
  add_elementwise<floats>(ops, {"atan", "The inverse tangent.", 1, dear, rule([](In g, In x, In) {
                                  return g / (1 + x * x);
                                })},
                          [](double x) { return std::atan(x); });
  add_elementwise<floats>(
      ops, {"sqrt", "The square root.", 1, 5, rule([](In g, In, In y) { return g / (y + y); })},
      [](double x) { return std::sqrt(x); });
  add_elementwise<floats>(ops,
                          {"tanh", "The hyperbolic tangent.", 1, dear,
                           rule([](In g, In, In y) { return g * (1 - y * y); })},
                          [](double x) { return std::tanh(x); });
  add_elementwise<floats>(ops, {"sigmoid", "1 / (1 + exp(-x)).", 1, dear, rule([](In g, In, In y) {
                                  return g * (y * (1 - y));
                                })},
                          [](double x) { return 1 / (1 + std::exp(-x)); });
  add_elementwise<floats>(
      ops, {"sin", "The sine.", 1, dear, rule([](In g, In x, In) { return g * cos(x); })},
      [](double x) { return std::sin(x); });
  add_elementwise<floats>(
      ops, {"cos", "The cosine.", 1, dear, rule([](In g, In x, In) { return -(g * sin(x)); })},
      [](double x) { return std::cos(x); });
  const auto erf_gradient = [](In g, In x, In) {
    return g * (exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi));
  };
  add_elementwise<floats>(ops, {"erf", "The error function.", 1, dear, rule(erf_gradient)},
                          [](double x) { return std::erf(x); });
}

Value unary(std::string_view op, const Operand& x) {
  const Site site(op, x);
  return site.emit({site.value(x)});
}

Value real_function(std::string_view op, const Operand& x) {
  const Site site(op, x);
  return site.emit({site.real(x)});
}

Value rounding(std::string_view op, const Operand& x) {
  const Site site(op, x);
  const Value value = site.value(x);
  return is_integer(value.dtype()) ? value : site.emit({value});
}

}  // namespace

void define_unary(OpList& ops) {
  define_arithmetic(ops);
  define_functions(ops);
}

}  // namespace ops

Value operator+(const Operand& x) { return ops::Site("plus", x).value(x); }
Value operator-(const Operand& x) { return ops::unary("neg", x); }
Value abs(const Operand& x) { return ops::unary("abs", x); }
Value relu(const Operand& x) { return ops::unary("relu", x); }
Value sign(const Operand& x) { return ops::unary("sign", x); }
Value floor(const Operand& x) { return ops::rounding("floor", x); }
Value ceil(const Operand& x) { return ops::rounding("ceil", x); }
Value round(const Operand& x) { return ops::rounding("round", x); }
Value exp(const Operand& x) { return ops::real_function("exp", x); }
Value log(const Operand& x) { return ops::real_function("log", x); }
Value expm1(const Operand& x) { return ops::real_function("expm1", x); }
Value log1p(const Operand& x) { return ops::real_function("log1p", x); }
Value atan(const Operand& x) { return ops::real_function("atan", x); }
Value sqrt(const Operand& x) { return ops::real_function("sqrt", x); }
Value tanh(const Operand& x) { return ops::real_function("tanh", x); }
Value sigmoid(const Operand& x) { return ops::real_function("sigmoid", x); }
Value sin(const Operand& x) { return ops::real_function("sin", x); }
Value cos(const Operand& x) { return ops::real_function("cos", x); }
Value erf(const Operand& x) { return ops::real_function("erf", x); }

}  // namespace gradcut
