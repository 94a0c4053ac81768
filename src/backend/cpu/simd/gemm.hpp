// The GEMM microkernel, and the loops that feed it for one block of a matrix product.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/machine.hpp"
#include "gradcut/dtype.hpp"

namespace gradcut::backend::cpu {

/// A strided matrix. Strides count elements.
template <class Element>
struct Matrix {
  const Element* data;
  std::int64_t row_stride;
  std::int64_t column_stride;

  const Element* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
};

/// A GEMM operand in its stored type. The float32 kernels also take f16 and bf16, which they widen
/// while packing.
struct GemmOperand {
  GemmOperand(const void* first, std::int64_t rows_apart, std::int64_t columns_apart, DType stored)
      : data(first), row_stride(rows_apart), column_stride(columns_apart), dtype(stored) {}
  template <class T>
  GemmOperand(const T* first, std::int64_t rows_apart, std::int64_t columns_apart)
      : GemmOperand(first, rows_apart, columns_apart, dtype_of<T>()) {}
  template <class T>
  GemmOperand(const Matrix<T>& matrix)
      : GemmOperand(matrix.data, matrix.row_stride, matrix.column_stride) {}

  std::int64_t bytes_each() const { return dtype == f32 ? 4 : (dtype == f64 ? 8 : 2); }
  /// The submatrix that begins at this element.
  GemmOperand from(std::int64_t row, std::int64_t column) const {
    const std::int64_t offset = (row * row_stride + column * column_stride) * bytes_each();
    return {static_cast<const std::byte*>(data) + offset, row_stride, column_stride, dtype};
  }
  GemmOperand transposed() const { return {data, column_stride, row_stride, dtype}; }
  template <class Element>
  Matrix<Element> as() const {
    return {static_cast<const Element*>(data), row_stride, column_stride};
  }

  const void* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
  DType dtype;
};

/// `multiply_thin` widens this many rows of a, and columns of b, at a time.
constexpr std::int64_t thin_rows = 16;
constexpr std::int64_t thin_columns = 3;

/// A product no deeper than this gains nothing from packing.
constexpr std::int64_t shallow_depth = 2;

/// c = a b, where a is rows x depth and b is depth x columns.
template <class T>
struct GemmBlock {
  GemmOperand a;
  GemmOperand b;
  T* c;
  std::int64_t c_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// The depth of a block (kc). Each element is summed in runs of this length, and the runs are
  /// added in order. Nothing else affects the bits of the result.
  std::int64_t depth_step;
  /// Room for depth_step x (rows + columns), each rounded up to whole tiles.
  /// It may be null if b comes packed and a is stored as T, with contiguous rows.
  T* scratch;
  /// Whether the product is added to c, instead of overwriting it.
  bool accumulate = false;
  /// The distance in elements between the packed panels that `b.data` points into, or 0 if b is not
  /// packed.
  std::int64_t panel_stride = 0;
  /// Whether each panel of b is prefetched while the one before is multiplied. The last panel
  /// prefetches `next_b`, the first panel of the next product, if that is given.
  bool prefetches = false;
  const T* next_b = nullptr;
};

template <class T>
struct GemmKernels {
  std::int64_t lanes;
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  void (*multiply)(const GemmBlock<T>& block);
  /// Packs b into consecutive panels of depth x tile_columns.
  void (*pack)(const GemmOperand& b, std::int64_t depth, std::int64_t columns, T* panels);
  /// Computes the block as dot products, when the rows of a and the columns of b are contiguous. It
  /// packs nothing, which is faster for a few rows or columns. Its bits differ from `multiply`'s.
  /// It needs scratch only to widen: depth x (thin_rows + thin_columns) at most.
  void (*multiply_thin)(const GemmBlock<T>& block);
  /// Computes the block from two bfloat16 operands, with the instruction that multiplies a pair in
  /// each lane. b must not be prepacked. The pointer is null unless T is float.
  void (*multiply_bfloat16)(const GemmBlock<T>& block);
  /// Runs `count` vector multiply-adds in independent chains, to measure the peak rate, and returns
  /// their result.
  T (*spin)(std::int64_t count);
};

template <class T>
const GemmKernels<T>& gemm_kernels(Isa isa);
template <>
const GemmKernels<float>& gemm_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
