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

/// A product no deeper than this gains nothing from packing.
constexpr std::int64_t shallow_depth = 2;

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
  /// It may be null if b comes packed and the columns of a are adjacent.
  float* scratch;
  /// Adds to c.
  bool accumulate = false;
  /// Unless it is 0, `b.data` points into packed panels, which lie so many elements apart.
  std::int64_t panel_stride = 0;
  /// b may be far from the cache, so each panel is asked for during the one before. After the last,
  /// so is the first of the next product, if that is given.
  bool looks_ahead = false;
  const float* next_b = nullptr;
};

struct GemmKernels {
  std::int64_t lanes;
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  void (*multiply)(const GemmBlock& block);
  /// Lays b out as panels of depth x tile_columns, one after the other.
  void (*pack)(const Matrix& b, std::int64_t depth, std::int64_t columns, float* panels);
  /// The same product where the rows of a and the columns of b are contiguous, as dot products. It
  /// packs nothing, which is faster for a few rows or columns. Its bits are not those of
  /// `multiply`.
  void (*multiply_thin)(const GemmBlock& block);
  /// The same product where every element is a bfloat16, two of which then share a lane. b does not
  /// come packed.
  void (*multiply_bfloat16)(const GemmBlock& block);
  /// Does so many multiply-adds of a vector that wait for nothing, and returns what they come to.
  float (*spin)(std::int64_t count);
};

const GemmKernels& gemm_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
