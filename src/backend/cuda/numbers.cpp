#include "backend/cuda/numbers.hpp"

#include <cmath>

#include "base/dtypes.hpp"
#include "base/fail.hpp"
#include "base/float_format.hpp"

namespace gradcut::backend::cuda {
namespace {

Code to_integer(const Code& number, DType from, DType to) {
  const std::size_t bits = element_bits(to);
  Code whole = number;
  if (is_float(from)) {
    const std::uint64_t most = UINT64_MAX >> (64 - bits + (is_signed(to) ? 1 : 0));
    whole = is_signed(to) ? fmt::format("saturated<i64>({0}, -{1}ll - 1, {1}ll)", number, most)
                          : fmt::format("saturated<u64>({}, 0, {}ull)", number, most);
  }
  return bits < 8 ? fmt::format("(u8)(({}) & {})", whole, (1 << bits) - 1)
                  : fmt::format("({})({})", stored_type(to), whole);
}

}  // namespace

DType working(DType dtype) {
  if (is_float(dtype)) return dtype == f32 || is_half(dtype) ? f32 : f64;
  return dtype == u64 ? u64 : i64;
}

Code stored_type(DType dtype) {
  if (dtype == f32 || dtype == f64) return dtype == f32 ? "float" : "double";
  if (is_integer(dtype) && !is_sub_byte_integer(dtype)) return to_string(dtype);
  return is_half(dtype) ? "u16" : "u8";
}

Code math(const char* function, DType dtype) {
  return Code(function) + (working(dtype) == f32 ? "f" : "");
}

Code literal(double number) {
  return std::isinf(number) ? (number > 0 ? "INF" : "-INF") : fmt::format("{:a}", number);
}

Code format_type(DType dtype) {
  if (dtype == f8e8m0) return "ExponentAlone";
  const FloatFormat format = format_of(dtype);
  return fmt::format("Format<{}, {}, {}, {}, {}, {}>", format.exponent_bits, format.fraction_bits,
                     format.bias, format.largest, format.has_infinity, format.nan);
}

Code decoded(const Code& element, DType dtype) {
  if (working(dtype) == dtype) return element;
  if (is_half(dtype)) return fmt::format("from_{}({})", to_string(dtype), element);
  if (is_byte_float(dtype)) return fmt::format("{}::decode({})", format_type(dtype), element);
  if (dtype == boolean) return fmt::format("(i64)({} != 0)", element);
  if (!is_sub_byte_integer(dtype)) return fmt::format("(i64)({})", element);
  const int span = 1 << element_bits(dtype);
  return fmt::format("(i64)(((({0}) & {1}) ^ {2}) - {2})", element, span - 1,
                     is_signed(dtype) ? span / 2 : 0);
}

Code encoded(const Code& number, DType from, DType to) {
  if (to == boolean) return fmt::format("(u8)(({}) != 0)", number);
  if (is_integer(to)) return to_integer(number, from, to);
  if (to == f32 || to == f64) return fmt::format("({})({})", stored_type(to), number);
  if (is_half(to) && working(from) == f32) return fmt::format("to_{}({})", to_string(to), number);
  return fmt::format("({}){}::encode((double)({}))", stored_type(to), format_type(to), number);
}

}  // namespace gradcut::backend::cuda
