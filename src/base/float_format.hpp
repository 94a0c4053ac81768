// The floating-point dtypes that C++20 has no type for: those of 16 bits and fewer.
#pragma once

#include <cstdint>

#include "gradcut/dtype.hpp"

namespace gradcut {

/// Rounds once, whatever the processor's rounding mode. With `saturate`, a number that is too large
/// for a float of one byte becomes the largest; without, it becomes infinity or else NaN.
std::uint16_t encode_float(double value, DType dtype, Rounding rounding = Rounding::nearest_even,
                           bool saturate = true);
double decode_float(std::uint16_t code, DType dtype);
/// The largest that is finite.
double largest_float(DType dtype);

}  // namespace gradcut
