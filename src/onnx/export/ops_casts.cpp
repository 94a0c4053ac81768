// Casts. Where ONNX's Cast leaves the result undefined, extra nodes reproduce gradcut's result.

#include <cmath>

#include "base/dtypes.hpp"
#include "base/float_format.hpp"
#include "onnx/export/translate.hpp"

namespace gradcut::onnx::exporting {
namespace {

Term between(const Term& x, double least, double most) {
  return choose(x < least, least, choose(x > most, most, x));
}

/// Casts floats to integers. The cast truncates and saturates, and NaN becomes 0.
Term to_integer(const Term& given, DType to) {
  const Term x = as(given, element_bits(to) >= 32 || given.dtype == f64 ? f64 : f32);
  const auto [least, most] = range_of(to);
  // A double cannot represent the largest 64-bit integers.
  const double limit = element_bits(to) == 64 ? std::nextafter(most, 0.0) : most;
  const Term inside = between(choose(elementwise("IsNaN", x, boolean), 0.0, x), least, limit);
  if (element_bits(to) < 64) return as(is_sub_byte_integer(to) ? as(inside, i32) : inside, to);
  return as(inside, to) + as(x > limit, to) * (to == i64 ? 1023.0 : 2047.0);
}

Term to_byte_float(const Term& given, DType to, bool saturate,
                   const char* e8m0_rounding = "nearest") {
  Term x = given;
  // Before opset 24, a Cast to these two formats turned an infinity into NaN.
  if (saturate && x.out->context.opset < 24 && (to == f8e4m3fnuz || to == f8e5m2fnuz))
    x = between(as(x, x.dtype == f64 ? f64 : f32), -largest_float(to), largest_float(to));
  NodeAttributes attributes{{"to", element_code(to)}, {"saturate", saturate ? 1 : 0}};
  if (to == f8e8m0) attributes.emplace_back("round_mode", e8m0_rounding);
  return x.out->op("Cast", {x}, attributes, to);
}

Terms convert(const Step& step) {
  const DType to = step.result().dtype;
  if (is_float(step[0].dtype) && is_integer(to)) return {to_integer(step[0], to)};
  return {is_byte_float(to) && step[0].dtype != to ? to_byte_float(step[0], to, true)
                                                   : as(step[0], to)};
}

/// Implements directed rounding: it rounds to the nearest number, and then steps to the
/// neighbouring number if that went the wrong way.
Terms narrow(const Step& step) {
  const DType to = step.result().dtype;
  const Rounding rounding = step.get<attr::Narrow>().rounding;
  const bool saturate = step.get<attr::Narrow>().saturate;
  const bool is_down = rounding == Rounding::toward_zero;
  const auto finish = [&](const Term& x) {
    return is_byte_float(to) ? to_byte_float(x, to, saturate) : as(x, to);
  };
  if (rounding == Rounding::nearest_even) return {finish(step[0])};
  if (to == f8e8m0) return {to_byte_float(step[0], to, saturate, is_down ? "down" : "up")};

  const Term x = as(step[0], f64);
  const Term size = elementwise("Abs", x);
  const Term nearest = as(finish(between(size, 0, largest_float(to))), f64);
  // The gap between a number and its neighbour is from `share / 2` to `share` times the number.
  const double share = decode_float(encode_float(1, to) + 1, to) - 1;
  const Term gap =
      elementwise("Max", nearest * (share * (is_down ? 0.5 : 0.75)), decode_float(1, to));
  const Term moved = is_down ? choose(nearest > size, nearest - gap, nearest)
                             : choose(nearest < size, nearest + gap, nearest);
  return {finish(choose(size < HUGE_VAL, moved * elementwise("Sign", x), x))};
}

}  // namespace

void add_casts(Translations& table) {
  table[op::cast] = {convert, Translation::Takes::any};
  table[op::narrow] = {narrow, Translation::Takes::any};
  table[op::bit_cast] = {
      [](const Step& step) -> Terms {
        return {step.out.op("BitCast", step.operands, {{"to", element_code(step.result().dtype)}},
                            step.result().dtype)};
      },
      Translation::Takes::any};
}

}  // namespace gradcut::onnx::exporting
