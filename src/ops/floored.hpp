// Division that rounds toward minus infinity, as in Python.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "base/fail.hpp"

namespace gradcut::ops {

template <class T>
T floored_remainder(T a, T b) {
  T remainder{};
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) fail("integer division by zero");
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return 0;
    remainder = a % b;
  } else {
    remainder = std::fmod(a, b);
  }
  return remainder != 0 && std::signbit(remainder) != std::signbit(b) ? remainder + b : remainder;
}

template <class T>
T floored_quotient(T a, T b) {
  const T remainder = floored_remainder(a, b);
  if constexpr (std::is_integral_v<T>) {
    if (std::is_signed_v<T> && b == static_cast<T>(-1))
      return static_cast<T>(-static_cast<std::uint64_t>(a));
    return a / b - (remainder != a % b ? 1 : 0);
  } else {
    return std::isfinite(remainder) ? std::round((a - remainder) / b) : std::floor(a / b);
  }
}

}  // namespace gradcut::ops
