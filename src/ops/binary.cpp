// Elementwise functions of two operands: arithmetic, bits and comparisons.
#include <cmath>

#include "base/dtypes.hpp"
#include "ops/call_site.hpp"
#include "ops/elementwise.hpp"
#include "ops/floored.hpp"

namespace gradcut {
namespace ops {
namespace {

struct Binary {
  const Value& g;
  const Value& a;
  const Value& b;
  const Value& y;
};
using Partial = Value (*)(const Binary&);

/// A gradient rule from one function for each operand, of which only the wanted ones run.
decltype(OpDef::gradient) binary_rule(Partial for_a, Partial for_b) {
  return [=](const GradientCall& call) -> Values {
    const Binary op{call.seeds[0], call.inputs[0], call.inputs[1], call.outputs[0]};
    return {call.wanted[0] ? for_a(op) : Value(), call.wanted[1] ? for_b(op) : Value()};
  };
}

Value seed(const Binary& op) { return op.g; }

Values product_gradient(const GradientCall& call) {
  const Value& a = call.inputs[0];
  // A square gets one term instead of two, which spares each higher derivative more.
  if (const ir::Graph& graph = ir::Graph::of(a); graph.id(a) == graph.id(call.inputs[1])) {
    const Value half = call.seeds[0] * a;
    return {half + half, Value()};
  }
  return binary_rule([](const Binary& op) { return op.g * op.b; },
                     [](const Binary& op) { return op.g * op.a; })(call);
}

/// The gradient of maximum or minimum: the whole seed where `winner` beats `loser`, half on a tie.
Value share(const Value& g, const Value& winner, const Value& loser) {
  return where(winner < loser, 0, where(winner == loser, g * 0.5, g));
}

Value power_by_base(const Binary& op) {
  if (const std::optional<double> exponent = constant_number(op.b); exponent && op.b.rank() == 0) {
    if (*exponent == 0) return {};
    return op.g * (op.b * pow(op.a, *exponent - 1));
  }
  // At 0^0 the factor b is zero, and must not meet an infinite 0^-1.
  return op.g * (op.b * pow(op.a, where((op.b == 0) & (op.a == 0), 0, op.b - 1)));
}

Value power_by_exponent(const Binary& op) { return op.g * (op.y * log(where(op.a == 0, 1, op.a))); }

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (std::signbit(exponent)) fail("an integer cannot be raised to the power {}", exponent);
    std::uint64_t result = 1;
    for (std::uint64_t factor = wrapping(base); exponent != 0; exponent /= 2, factor *= factor) {
      if (exponent % 2 == 1) result *= factor;
    }
    return static_cast<T>(result);
  } else {
    return std::pow(base, exponent);
  }
}

void define_arithmetic(OpList& ops) {
  constexpr Accepts numbers = Accepts::numbers;
  add_elementwise<numbers>(ops, op::add, {"a + b.", 2, 1, binary_rule(seed, seed)},
                           [](auto a, auto b) { return wrapping(a) + wrapping(b); });
  add_elementwise<numbers>(
      ops, op::sub, {"a - b.", 2, 1, binary_rule(seed, [](const Binary& op) { return -op.g; })},
      [](auto a, auto b) { return wrapping(a) - wrapping(b); });
  add_elementwise<numbers>(ops, op::mul, {"a * b.", 2, 1, product_gradient},
                           [](auto a, auto b) { return wrapping(a) * wrapping(b); });
  add_elementwise<Accepts::floats>(
      ops, op::div,
      {"a / b.", 2, 4,
       binary_rule([](const Binary& op) { return op.g / op.b; },
                   [](const Binary& op) { return -(op.g / op.b * op.y); })},
      [](double a, double b) { return a / b; });
  add_elementwise<numbers>(ops, op::floor_div,
                           {"a / b, rounded down.", 2, 20, zero_gradient, false, true},
                           [](auto a, auto b) { return floored_quotient(a, b); });
  add_elementwise<numbers>(
      ops, op::mod,
      {"The remainder of floor_div, with the sign of b.", 2, 20,
       binary_rule(seed, [](const Binary& op) { return -(op.g * floor_div(op.a, op.b)); }), false,
       true},
      [](auto a, auto b) { return floored_remainder(a, b); });
  add_elementwise<numbers>(
      ops, op::pow,
      {"a to the power b.", 2, 40, binary_rule(power_by_base, power_by_exponent), false, true},
      [](auto a, auto b) { return power(a, b); });
  add_elementwise<Accepts::all>(
      ops, op::maximum,
      {"The larger; NaN if either is.", 2, 1,
       binary_rule([](const Binary& op) { return share(op.g, op.a, op.b); },
                   [](const Binary& op) { return share(op.g, op.b, op.a); })},
      [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; });
  add_elementwise<Accepts::all>(
      ops, op::minimum,
      {"The smaller; NaN if either is.", 2, 1,
       binary_rule([](const Binary& op) { return share(op.g, op.b, op.a); },
                   [](const Binary& op) { return share(op.g, op.a, op.b); })},
      [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; });
}

void define_bits(OpList& ops) {
  constexpr Accepts bits = Accepts::bits;
  add_elementwise<bits>(ops, op::bit_and, {"Bitwise or logical and.", 2, 1},
                        [](auto a, auto b) { return a & b; });
  add_elementwise<bits>(ops, op::bit_or, {"Bitwise or logical or.", 2, 1},
                        [](auto a, auto b) { return a | b; });
  add_elementwise<bits>(ops, op::bit_xor, {"Bitwise or logical exclusive or.", 2, 1},
                        [](auto a, auto b) { return a ^ b; });
  add_elementwise<Accepts::integers>(
      ops, op::shift_left, {"a << b. A negative or oversized b shifts all bits out.", 2, 1},
      [](auto a, auto b) { return wrapping(b) < 64 ? wrapping(a) << b : 0; });
  add_elementwise<Accepts::integers>(
      ops, op::shift_right, {"a >> b, keeping the sign. A negative b counts as oversized.", 2, 1},
      [](auto a, auto b) { return wrapping(b) < 64 ? a >> b : a >> 63 >> 1; });
}

void define_comparisons(OpList& ops) {
  const auto add = [&](const ir::BuiltinOp<>& op, const char* summary, auto compare) {
    add_elementwise<Accepts::all>(ops, op, {summary, 2, 1, {}, true}, compare);
  };
  add(op::equal, "a == b.", [](auto a, auto b) { return a == b; });
  add(op::not_equal, "a != b.", [](auto a, auto b) { return a != b; });
  add(op::less, "a < b.", [](auto a, auto b) { return a < b; });
  add(op::less_equal, "a <= b.", [](auto a, auto b) { return a <= b; });
}

Value binary(const ir::BuiltinOp<>& op, const Operand& a, const Operand& b) {
  const CallSite site(op, {&a, &b});
  const DType dtype = site.common_dtype(a, b);
  return site.emit(op, {site.value(a, dtype), site.value(b, dtype)});
}

/// Rebinds `target`. The source location comes from the right operand, since the left is a plain
/// Value.
Value& assign(Value& target, const Operand& other, Value (*op)(const Operand&, const Operand&)) {
  return target = op({target, other.where()}, other);
}

}  // namespace

void define_binary(OpList& ops) {
  define_arithmetic(ops);
  define_bits(ops);
  define_comparisons(ops);
}

}  // namespace ops

Value operator+(const Operand& a, const Operand& b) { return ops::binary(op::add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return ops::binary(op::sub, a, b); }
Value operator*(const Operand& a, const Operand& b) { return ops::binary(op::mul, a, b); }
Value operator%(const Operand& a, const Operand& b) { return ops::binary(op::mod, a, b); }
Value floor_div(const Operand& a, const Operand& b) { return ops::binary(op::floor_div, a, b); }
Value maximum(const Operand& a, const Operand& b) { return ops::binary(op::maximum, a, b); }
Value minimum(const Operand& a, const Operand& b) { return ops::binary(op::minimum, a, b); }

std::pair<Value, Value> divmod(const Operand& a, const Operand& b) {
  return {floor_div(a, b), a % b};
}
Value pow(const Operand& base, const Operand& exponent) {
  return ops::binary(op::pow, base, exponent);
}

Value operator/(const Operand& a, const Operand& b) {
  const ops::CallSite site("div", {&a, &b});
  const DType common = site.common_dtype(a, b);
  const DType dtype = is_float(common) ? common : site.default_float();
  return site.emit(op::div, {site.value(a, dtype), site.value(b, dtype)});
}

Value operator&(const Operand& a, const Operand& b) { return ops::binary(op::bit_and, a, b); }
Value operator|(const Operand& a, const Operand& b) { return ops::binary(op::bit_or, a, b); }
Value operator^(const Operand& a, const Operand& b) { return ops::binary(op::bit_xor, a, b); }
Value operator<<(const Operand& a, const Operand& b) { return ops::binary(op::shift_left, a, b); }
Value operator>>(const Operand& a, const Operand& b) { return ops::binary(op::shift_right, a, b); }

Value operator~(const Operand& x) {
  const ops::CallSite site("operator~", x);
  const Value value = site.value(x);
  if (is_float(value.dtype())) {
    site.refuse("it needs integers or booleans, not {}: use cast()", ops::describe(value));
  }
  return value ^ site.constant(scalar<std::int64_t>(-1).to(value.dtype()));
}

Value operator==(const Operand& a, const Operand& b) { return ops::binary(op::equal, a, b); }
Value operator!=(const Operand& a, const Operand& b) { return ops::binary(op::not_equal, a, b); }
Value operator<(const Operand& a, const Operand& b) { return ops::binary(op::less, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return ops::binary(op::less_equal, a, b); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }

Value& operator+=(Value& a, const Operand& b) { return ops::assign(a, b, operator+); }
Value& operator-=(Value& a, const Operand& b) { return ops::assign(a, b, operator-); }
Value& operator*=(Value& a, const Operand& b) { return ops::assign(a, b, operator*); }
Value& operator/=(Value& a, const Operand& b) { return ops::assign(a, b, operator/); }
Value& operator%=(Value& a, const Operand& b) { return ops::assign(a, b, operator%); }
Value& operator&=(Value& a, const Operand& b) { return ops::assign(a, b, operator&); }
Value& operator|=(Value& a, const Operand& b) { return ops::assign(a, b, operator|); }
Value& operator^=(Value& a, const Operand& b) { return ops::assign(a, b, operator^); }
Value& operator<<=(Value& a, const Operand& b) { return ops::assign(a, b, operator<<); }
Value& operator>>=(Value& a, const Operand& b) { return ops::assign(a, b, operator>>); }

}  // namespace gradcut
