// Elementwise ops.

#include <cmath>
#include "base/dtypes.hpp"
#include "onnx/export/translate.hpp"

namespace gradcut::onnx::exporting {
namespace {

Term clipped(const Term& x, double limit) {
  return x.out->op("Clip", {x, x.out->number(-limit, x.dtype), x.out->number(limit, x.dtype)});
}

// `exp_minus_one` and `log_of_one_plus` choose between the plain formula and one that is accurate
// for small numbers. The input of the latter is clipped to its range.
Term exp_minus_one(const Term& x) {
  const Term t = elementwise("Tanh", clipped(x, 1) / 2.0);
  return choose(elementwise("Abs", x) < 1.0, 2.0 * t / (1.0 - t), elementwise("Exp", x) - 1.0);
}

Term log_of_one_plus(const Term& x) {
  const Term small = clipped(x, 0.5);
  const Term rounded = 1.0 + small;
  return choose(elementwise("Abs", x) < 0.5,
                elementwise("Log", rounded) + (small - (rounded - 1.0)) / rounded,
                elementwise("Log", 1.0 + x));
}

/// The remainder with the sign of `b`. For floats, ONNX's Mod gives the sign of `a`.
Term remainder(const Term& a, const Term& b) {
  if (!is_float(a.dtype)) return elementwise("Mod", a, b);
  const Term truncated = a.out->op("Mod", {a, b}, {{"fmod", 1}});
  return choose(truncated * elementwise("Sign", b) < 0.0, truncated + b, truncated);
}

Term quotient(const Term& a, const Term& b) {
  const Term rest = remainder(a, b);
  if (!is_float(a.dtype))
    return a.dtype == u64 ? a / b
                          : a / b - as(elementwise("Not", equal(a - a / b * b, rest)), a.dtype);
  return choose(elementwise("Abs", rest) < HUGE_VAL, elementwise("Round", (a - rest) / b),
                elementwise("Floor", a / b));
}

/// Translates a shift. BitShift takes only unsigned numbers, and amounts less than their width.
Term shifted(const Step& step, const char* direction) {
  const Term amount = as(step[1], i64);
  const Term within = step.out.op("Clip", {amount, step.out.dim(0), step.out.dim(63)});
  const auto shift = [&](const Term& x) {
    return step.out.op("BitShift", {as(x, u64), as(within, u64)}, {{"direction", direction}});
  };
  const auto kept = [&](const Term& x) {
    return choose(equal(amount, within), as(shift(x), i64), 0.0);
  };
  if (direction[0] == 'L' || step[0].dtype == u64) return kept(step[0]);
  const Term x = as(step[0], i64);
  const Term sign = 0.0 - as(x < 0.0, i64);
  return elementwise("BitwiseXor", kept(elementwise("BitwiseXor", x, sign)), sign);
}

Terms select(const Step& step) {
  const auto operand = [&](std::size_t i) {
    return widened(step[i], Translation::Takes::computable);
  };
  return {choose(step[0], operand(1), operand(2))};
}

}  // namespace

void add_arithmetic(Translations& table) {
  const auto direct = [&](ir::OpId id, const char* op, std::optional<DType> dtype = {}) {
    table[id] = {
        [=](const Step& step) { return Terms{step.out.op(op, step.operands, {}, dtype)}; }};
  };
  const auto rounding = [&](ir::OpId id, const char* op) {
    table[id] = {[=](const Step& step) {
      return Terms{is_float(step[0].dtype) ? elementwise(op, step[0]) : step[0]};
    }};
  };
  const auto logical = [&](ir::OpId id, const std::string& op) {
    table[id] = {
        [=](const Step& step) {
          return Terms{step.out.op(step[0].dtype == boolean ? op : "Bitwise" + op, step.operands)};
        },
        Translation::Takes::storable};
  };
  direct(op::abs, "Abs");
  direct(op::div, "Div");
  direct(op::mul, "Mul");
  direct(op::pow, "Pow");
  direct(op::sign, "Sign");
  direct(op::sub, "Sub");
  direct(op::maximum, "Max");
  direct(op::minimum, "Min");
  direct(op::matmul, "MatMul");
  direct(op::equal, "Equal", boolean);
  direct(op::less, "Less", boolean);
  direct(op::less_equal, "LessOrEqual", boolean);
  rounding(op::floor, "Floor");
  rounding(op::ceil, "Ceil");
  rounding(op::round, "Round");
  logical(op::bit_and, "And");
  logical(op::bit_or, "Or");
  logical(op::bit_xor, "Xor");
  table[op::expm1] = {[](const Step& step) -> Terms { return {exp_minus_one(step[0])}; }};
  table[op::log1p] = {[](const Step& step) -> Terms { return {log_of_one_plus(step[0])}; }};
  table[op::mod] = {[](const Step& step) -> Terms { return {remainder(step[0], step[1])}; }};
  table[op::floor_div] = {[](const Step& step) -> Terms { return {quotient(step[0], step[1])}; }};
  table[op::neg] = {[](const Step& step) -> Terms {
    return {step[0].dtype == u64 ? 0.0 - step[0] : elementwise("Neg", step[0])};
  }};
  table[op::relu] = {[](const Step& step) -> Terms {
    return {is_float(step[0].dtype) ? elementwise("Relu", step[0])
                                    : elementwise("Max", step[0], 0.0)};
  }};
  table[op::not_equal] = {
      [](const Step& step) -> Terms { return {elementwise("Not", equal(step[0], step[1]))}; }};
  table[op::shift_left] = {[](const Step& step) -> Terms { return {shifted(step, "LEFT")}; }};
  table[op::shift_right] = {[](const Step& step) -> Terms { return {shifted(step, "RIGHT")}; }};
  table[op::where] = {select, Translation::Takes::any};
}

}  // namespace gradcut::onnx::exporting
