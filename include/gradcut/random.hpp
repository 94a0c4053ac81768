#pragma once

#include <cstdint>

#include "gradcut/tensor.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Makes random tensors on the host: initial weights, test data, the order of an epoch.
/// The same seed and the same calls give the same numbers.
class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(seed) {}

  /// Uniformly distributed numbers from `low` up to `high`.
  Tensor uniform(const Sizes& sizes, double low = 0, double high = 1, DType dtype = f32);
  /// Normally distributed numbers with mean 0.
  Tensor normal(const Sizes& sizes, double deviation = 1, DType dtype = f32);
  /// int64 numbers from `low` to `high - 1`.
  Tensor integers(const Sizes& sizes, std::int64_t low, std::int64_t high);
  /// The int64 numbers from 0 to `count - 1`, shuffled.
  Tensor permutation(std::int64_t count);

 private:
  std::uint64_t bits();
  double unit();

  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

}  // namespace gradcut
#pragma GCC visibility pop
