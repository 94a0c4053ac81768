// The transforms of Winograd's method for 3 x 3 windows, on vectors of channels. A tile of m x m
// results takes (m + 2)^2 products for each pair of channels, where the plain method takes 9 m^2.
#pragma once

#include <array>
#include <cstdint>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

template <class T>
struct WinogradTransforms {
  /// From a square of runs of `count` elements, row by row, to (m + 2)^2 runs that lie `stride`
  /// apart.
  using Spread = void(const T* const* from, std::int64_t count, T* to, std::int64_t stride);
  /// The other way.
  using Collect = void(const T* from, std::int64_t stride, std::int64_t count, T* const* to);

  std::int64_t m;
  /// Of (m + 2)^2 pixels of the source, of the 9 taps, and of m^2 pixels of a result's seed.
  Spread* source;
  Spread* weights;
  Spread* seed;
  Collect* result;
  Collect* weights_gradient;

  std::int64_t points() const { return (m + 2) * (m + 2); }
};

/// For m = 2 and m = 4.
template <class T>
const std::array<WinogradTransforms<T>, 2>& winograd_transforms(Isa isa);
template <>
const std::array<WinogradTransforms<float>, 2>& winograd_transforms(Isa isa);

}  // namespace gradcut::backend::cpu
