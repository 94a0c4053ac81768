// The rows of attention's scores, while they are in cache.
#pragma once

#include <cstdint>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

/// One query's row of each mask, where it has that mask. The rows of scores have room for whole
/// vectors; these need not.
template <class T>
struct ScoreRow {
  std::int64_t count;
  T scale;
  const std::uint8_t* keep;
  T fill;
  const T* bias;
  const T* factor;
  bool clears_nans;
};

template <class T>
struct ScoreKernels {
  /// From products to the weights of the values.
  void (*forward)(const ScoreRow<T>& row, T* scores);
  /// The same, and from the gradient of the weights to that of the products.
  void (*backward)(const ScoreRow<T>& row, T* scores, T* gradients);
};

template <class T>
const ScoreKernels<T>& score_kernels(Isa isa);
template <>
const ScoreKernels<float>& score_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
