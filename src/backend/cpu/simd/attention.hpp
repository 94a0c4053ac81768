// Microkernels that mask and softmax the rows of attention's scores while they are in cache.
#pragma once

#include <cstdint>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

/// One query's row of each mask, or null where that mask is absent. The rows of scores are padded
/// to whole vectors, but the masks' rows need not be.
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
  /// Turns a row of query-key products into attention weights, in place.
  void (*forward)(const ScoreRow<T>& row, T* scores);
  /// Computes the weights as `forward` does, and turns their gradient into the products' gradient.
  void (*backward)(const ScoreRow<T>& row, T* scores, T* gradients);
};

template <class T>
const ScoreKernels<T>& score_kernels(Isa isa);
template <>
const ScoreKernels<float>& score_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
