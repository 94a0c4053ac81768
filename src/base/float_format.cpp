#include "base/float_format.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace gradcut {
namespace {

using Word = std::uint64_t;
using Limits = std::numeric_limits<double>;

using Format = FloatFormat;

/// The encoding of a number's magnitude, as if the exponent had no upper limit.
Word rounded_magnitude(double value, const Format& format, Rounding rounding) {
  if (value == 0) return 0;
  const auto bits = std::bit_cast<Word>(value);
  const int exponent = static_cast<int>((bits >> 52) & 0x7ff) - 1023 + format.bias;
  const int dropped = std::min(52 - format.fraction_bits + std::max(1 - exponent, 0), 55);
  const Word significand = (bits & ((Word{1} << 52) - 1)) | (Word{1} << 52);
  const Word unit = Word{1} << dropped;
  Word push = rounding == Rounding::away_from_zero ? unit - 1 : 0;
  if (rounding == Rounding::nearest_even) push = unit / 2 - 1 + ((significand >> dropped) & 1);
  // The leading one of the significand, and any carry, add themselves to the exponent field.
  const auto field = static_cast<Word>(std::max(exponent - 1, 0));
  return (field << format.fraction_bits) + ((significand + push) >> dropped);
}

/// f8e8m0 is an exponent alone: 2^(code - 127), with no sign and no zero. A tie rounds up.
Word encode_exponent(double value, Rounding rounding, bool saturate) {
  constexpr int nan = 0xFF;
  if (std::isnan(value)) return nan;
  const auto code =
      static_cast<int>(rounded_magnitude(value, {11, 0, 1023, 0, false, 0}, rounding)) - 1023 + 127;
  if (code >= 0 && code < nan) return code;
  return saturate ? std::clamp(code, 0, nan - 1) : nan;
}

Word encode(double value, DType dtype, Rounding rounding, bool saturate) {
  if (dtype == f8e8m0) return encode_exponent(value, rounding, saturate);
  const Format format = format_of(dtype);
  const Word sign = std::signbit(value) ? format.sign() : 0;
  if (std::isnan(value)) return sign | format.nan;
  const Word magnitude = rounded_magnitude(value, format, rounding);
  if (magnitude == 0 && format.nan == format.sign()) return 0;
  if (magnitude <= format.largest) return sign | magnitude;
  const bool is_capped = (saturate && format.sign() <= 0x80) || format.nan == 0 ||
                         (rounding == Rounding::toward_zero && std::isfinite(value));
  if (is_capped) return sign | format.largest;
  return sign | (format.has_infinity ? format.largest + 1 : format.nan);
}

}  // namespace

FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case f16:
      return {5, 10, 15, 0x7BFF, true, 0x7E00};
    case bf16:
      return {8, 7, 127, 0x7F7F, true, 0x7FC0};
    case f8e4m3fn:
      return {4, 3, 7, 0x7E, false, 0x7F};
    case f8e5m2:
      return {5, 2, 15, 0x7B, true, 0x7E};
    // In the two fnuz formats, the code of -0 is the only NaN.
    case f8e4m3fnuz:
      return {4, 3, 8, 0x7F, false, 0x80};
    case f8e5m2fnuz:
      return {5, 2, 16, 0x7F, false, 0x80};
      // The remaining formats have no NaN, so NaN is encoded as a zero.
    case f6e2m3:
      return {2, 3, 1, 0x1F, false, 0};
    case f6e3m2:
      return {3, 2, 3, 0x1F, false, 0};
    default:
      return {2, 1, 1, 0x7, false, 0};
  }
}

std::uint16_t encode_float(double value, DType dtype, Rounding rounding, bool saturate) {
  return static_cast<std::uint16_t>(encode(value, dtype, rounding, saturate));
}

double decode_float(std::uint16_t code, DType dtype) {
  if (dtype == f8e8m0) return code == 0xFF ? Limits::quiet_NaN() : std::ldexp(1, code - 127);
  const Format format = format_of(dtype);
  if (code == format.sign() && code == format.nan) return Limits::quiet_NaN();
  const Word unsigned_code = code & (format.sign() - 1);
  double magnitude = Limits::quiet_NaN();
  if (unsigned_code <= format.largest) {
    const auto exponent = static_cast<int>(unsigned_code >> format.fraction_bits);
    const int one = 1 << format.fraction_bits;
    const int significand = (code & (one - 1)) + (exponent == 0 ? 0 : one);
    magnitude = std::ldexp(significand, std::max(exponent, 1) - format.bias - format.fraction_bits);
  } else if (format.has_infinity && unsigned_code == format.largest + 1) {
    magnitude = Limits::infinity();
  }
  return (code & format.sign()) != 0 ? -magnitude : magnitude;
}

double largest_float(DType dtype) {
  return decode_float(encode_float(Limits::max(), dtype, Rounding::toward_zero), dtype);
}

}  // namespace gradcut
