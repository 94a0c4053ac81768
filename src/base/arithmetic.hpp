// Integer arithmetic on sizes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/fail.hpp"

namespace gradcut {

template <class T>
T checked_add(T a, T b) {
  T sum;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size overflows: {} + {}", a, b);
  return sum;
}

template <class T>
T checked_mul(T a, T b) {
  T product;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size overflows: {} * {}", a, b);
  return product;
}

/// Divides and rounds up. It needs a >= 0 and b > 0.
template <class T>
constexpr T ceil_div(T a, T b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

template <class T>
constexpr T round_up(T a, T multiple) {
  return ceil_div(a, multiple) * multiple;
}

/// Turns an axis that may be negative, and so count from the end, into one that counts from 0.
inline std::size_t resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto signed_rank = static_cast<std::int64_t>(rank);
  if (axis < -signed_rank || axis >= signed_rank) {
    fail("axis {} is out of range for rank {}", axis, rank);
  }
  return static_cast<std::size_t>(axis < 0 ? axis + signed_rank : axis);
}

}  // namespace gradcut
