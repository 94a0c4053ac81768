#include "base/float_format.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace gradcut {

std::uint16_t encode_float(double value, FloatFormat format) {
  const auto [exponent_bits, fraction_bits] = format;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = (bits >> 63) << (exponent_bits + fraction_bits);
  const std::uint64_t infinity = ((1ULL << exponent_bits) - 1) << fraction_bits;
  if (std::isnan(value)) {
    return static_cast<std::uint16_t>(sign | infinity | (1ULL << (fraction_bits - 1)));
  }
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = static_cast<int>((bits >> 52) & 0x7ff) - 1023 + bias;
  const int dropped = 52 - fraction_bits + std::max(1 - exponent, 0);
  if (dropped > 53) return static_cast<std::uint16_t>(sign);
  const std::uint64_t significand = (bits & ((1ULL << 52) - 1)) | (1ULL << 52);
  const std::uint64_t odd = (significand >> dropped) & 1;
  const std::uint64_t rounded = (significand + (1ULL << (dropped - 1)) - 1 + odd) >> dropped;
  // The leading one of the significand, and any carry, add themselves to the exponent field.
  const auto field = static_cast<std::uint64_t>(std::max(exponent - 1, 0));
  return static_cast<std::uint16_t>(sign | std::min((field << fraction_bits) + rounded, infinity));
}

double decode_float(std::uint16_t code, FloatFormat format) {
  const auto [exponent_bits, fraction_bits] = format;
  const int top = (1 << exponent_bits) - 1;
  const int exponent = (code >> fraction_bits) & top;
  const int fraction = code & ((1 << fraction_bits) - 1);
  double magnitude = 0;
  if (exponent == top) {
    magnitude = fraction == 0 ? std::numeric_limits<double>::infinity()
                              : std::numeric_limits<double>::quiet_NaN();
  } else {
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    magnitude = std::ldexp(significand, std::max(exponent, 1) - top / 2 - fraction_bits);
  }
  return (code >> (exponent_bits + fraction_bits)) != 0 ? -magnitude : magnitude;
}

}  // namespace gradcut
