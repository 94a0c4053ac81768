// The floating-point dtypes that C++20 has no type for: those of 16 bits and fewer.
#pragma once

#include <cstdint>

#include "gradcut/dtype.hpp"

namespace gradcut {

/// The bit layout of a float: a sign, an exponent and a fraction, with subnormals. The formats
/// differ in how they encode infinity and NaN.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  int bias;
  /// The code of the largest finite number. The code after it is infinity, if the format has one,
  /// and all higher codes are NaN.
  std::uint64_t largest;
  bool has_infinity;
  std::uint64_t nan;

  std::uint64_t sign() const { return std::uint64_t{1} << (exponent_bits + fraction_bits); }
};

/// The layout of a narrow float. The dtype must not be f8e8m0, which has only an exponent.
FloatFormat format_of(DType dtype);

/// Rounds once, whatever the processor's rounding mode. With `saturate`, a number that is too large
/// for a float of one byte becomes the largest; without, it becomes infinity or else NaN.
std::uint16_t encode_float(double value, DType dtype, Rounding rounding = Rounding::nearest_even,
                           bool saturate = true);
double decode_float(std::uint16_t code, DType dtype);
/// The largest finite number of a narrow float.
double largest_float(DType dtype);

}  // namespace gradcut
