// The instructions of an expression program. Each works on a tile of float32 lanes, in which a
// boolean is 0 or 1 and a 16-bit float is held exactly.
#pragma once

#include <cstdint>
#include <string_view>

#include "backend/cpu/machine.hpp"
#include "gradcut/dtype.hpp"

namespace gradcut::backend::cpu {

struct LaneInput {
  const float* data;
  std::int64_t row_stride;
  /// 1, or 0 where the first `LaneCall::unrolled` vectors serve the whole row.
  std::int64_t step;
};

struct LaneCall {
  static constexpr std::int64_t unrolled = 4;

  std::int64_t rows;
  /// A multiple of the vector's length.
  std::int64_t columns;
  float* out;
  std::int64_t out_stride;
  LaneInput in[4];
};

using LaneOp = void (*)(const LaneCall& call);

/// Elements of any dtype. Strides count elements.
struct Elements {
  const void* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

struct LaneKernels {
  std::int64_t lanes;
  /// The instruction for an elementwise op, or for `to_bool`, `to_f16` or `to_bf16`. Null if none.
  /// `f then g` is g(f(a, b), c), and `f under g` is g(c, f(a, b)).
  LaneOp (*find)(std::string_view op);
  /// To rows that follow each other.
  void (*load)(DType dtype, const Elements& from, std::int64_t rows, std::int64_t columns,
               float* to);
  /// To contiguous elements of f32, f16, bf16 or boolean.
  void (*store)(DType dtype, const float* from, std::int64_t count, void* to);
  /// A vector for each row, but for its first lanes.
  void (*store_ends)(const LaneInput& from, std::int64_t rows, std::int64_t skipped, float* to,
                     std::int64_t stride);
};

const LaneKernels& lane_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
