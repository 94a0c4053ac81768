// The transforms of Winograd's method for 3 x 3 windows, on vectors of channels. A tile of m x m
// results takes (m + 2)^2 products for each pair of channels, where the plain method takes 9 m^2.
#pragma once

#include <array>
#include <cstdint>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

template <class T>
struct WinogradTransforms {
  /// Transforms a square of pixels with `count` channels, given row by row, into (m + 2)^2 runs
  /// that lie `stride` apart.
  using ForwardTransform = void(const T* const* from, std::int64_t count, T* to,
                                std::int64_t stride);
  /// Transforms (m + 2)^2 runs that lie `stride` apart back into a square of pixels.
  using InverseTransform = void(const T* from, std::int64_t stride, std::int64_t count,
                                T* const* to);

  std::int64_t m;
  /// These three transform (m + 2)^2 source pixels, the 9 taps, and m^2 pixels of the result's
  /// seed.
  ForwardTransform* source;
  ForwardTransform* weights;
  ForwardTransform* seed;
  InverseTransform* result;
  InverseTransform* weights_gradient;

  std::int64_t points() const { return (m + 2) * (m + 2); }
};

/// The transforms for m = 2 and m = 4.
template <class T>
const std::array<WinogradTransforms<T>, 2>& winograd_transforms(Isa isa);
template <>
const std::array<WinogradTransforms<float>, 2>& winograd_transforms(Isa isa);

}  // namespace gradcut::backend::cpu
