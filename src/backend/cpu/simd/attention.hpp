// The rows of attention's scores, while they are in cache.
#pragma once

#include <cstdint>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

/// One query's row of each mask, where it has that mask. The rows of scores have room for whole
/// vectors; these need not.
struct ScoreRow {
  std::int64_t count;
  float scale;
  const std::uint8_t* keep;
  float fill;
  const float* bias;
  const float* factor;
  bool clears_nans;
};

struct ScoreKernels {
  /// From products to the weights of the values.
  void (*forward)(const ScoreRow& row, float* scores);
  /// The same, and from the gradient of the weights to that of the products.
  void (*backward)(const ScoreRow& row, float* scores, float* gradients);
};

const ScoreKernels& score_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
