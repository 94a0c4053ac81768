// Floating-point formats that C++20 has no type for.
#pragma once

#include <cstdint>

namespace gradcut {

/// An IEEE-style format: a sign bit, subnormals, infinities and NaN.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
};

inline constexpr FloatFormat float16_format{5, 10};
inline constexpr FloatFormat bfloat16_format{8, 7};

/// Rounds once, to nearest even, whatever the processor's rounding mode.
std::uint16_t encode_float(double value, FloatFormat format);
double decode_float(std::uint16_t code, FloatFormat format);

}  // namespace gradcut
