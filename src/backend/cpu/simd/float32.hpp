// Microkernels that exist for float32 alone, since they pair its lanes with 32-bit integers or with
// float64: max-pooling, random numbers and running sums.
#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

/// A row of pooling windows over an image. Positions count pixels.
struct Windows {
  const float* image;
  std::int64_t channels;
  /// The taps of window i are at `taps` + `first` + i * `step`.
  std::span<const std::int32_t> taps;
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;
};

struct Float32Kernels {
  /// Computes running sums down `rows` rows that lie `stride` apart, in both `x` and `out`.
  void (*running_sums)(const float* x, std::int64_t rows, std::int64_t stride, std::int64_t count,
                       float* out);
  static constexpr std::int64_t widest_running_sum = 256;
  /// Finds, for each window and channel, the first largest element and its position.
  void (*largest_at)(const Windows& windows, float* out, std::int32_t* winners);
  /// Generates numbers in [0, 1), four from each counter from `low` on. `low` is a multiple of 64.
  void (*uniform)(std::uint64_t key, std::uint64_t low, std::uint64_t high, std::int64_t count,
                  float* out);
};

const Float32Kernels& float32_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
