// The register-tile kernel, and the loops that feed it for one block of a matrix product.
#pragma once

#include <cstdint>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

/// Strides count elements.
struct Matrix {
  const float* data;
  std::int64_t row_stride;
  std::int64_t column_stride;

  const float* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
};

/// c = a b, where a is rows x depth and b is depth x columns.
struct GemmBlock {
  Matrix a;
  Matrix b;
  float* c;
  std::int64_t c_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// Each element is summed in runs of this length, and the runs in order. Nothing else decides the
  /// bits of the result.
  std::int64_t depth_step;
  /// Room for depth_step x (rows + columns), each rounded up to whole tiles.
  float* scratch;
  /// Adds to c.
  bool accumulate = false;
};

struct GemmKernels {
  std::int64_t lanes;
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  void (*multiply)(const GemmBlock& block);
};

const GemmKernels& gemm_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
