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
  /// 1, or 0 where one vector serves the whole row.
  std::int64_t step;
};

struct LaneCall {
  std::int64_t rows;
  /// A multiple of the vector's length.
  std::int64_t columns;
  float* out;
  std::int64_t out_stride;
  LaneInput in[3];
};

using LaneOp = void (*)(const LaneCall& call);

struct LaneKernels {
  std::int64_t lanes;
  /// The instruction for an elementwise op, or for `to_bool`, `to_f16` or `to_bf16`. Null if none.
  LaneOp (*find)(std::string_view op);
  /// Converts `count` elements of any dtype that lie `stride` apart.
  void (*load)(DType dtype, const void* from, std::int64_t stride, std::int64_t count, float* to);
  /// To contiguous elements of f32, f16, bf16 or boolean.
  void (*store)(DType dtype, const float* from, std::int64_t count, void* to);
};

const LaneKernels& lane_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
