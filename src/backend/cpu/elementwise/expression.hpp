// A chain of elementwise ops as a small program that runs tile by tile in L1.
//
// Each instruction is a vector loop over one tile, so interpreting costs little and nothing has to
// be compiled. float32 operands with contiguous rows are read and written where they lie. Others,
// and rows that do not fill a vector, pass through registers: tiles in the thread's scratch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cpu/simd/elementwise.hpp"
#include "passes/fusion.hpp"

namespace gradcut::backend::cpu {

/// One operand over a block of rows and columns. Strides count elements.
struct StridedOperand {
  std::byte* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

class Expression {
 public:
  /// The most planes: a step's inputs and outputs, and the product of a fused matmul.
  static constexpr std::size_t most_planes = passes::most_fused_operands + 1;
  static constexpr std::size_t most_ops = passes::most_fused_ops;

  /// StridedOperand i is the step's operand i. The product of a fused matmul is one more, after
  /// them.
  Expression(const StepView& step, const Machine& machine);

  void run(std::int64_t rows, std::int64_t columns, const StridedOperand* planes,
           std::byte* scratch) const;

  bool uses(std::size_t plane) const;
  std::size_t scratch_bytes() const {
    return (registers_ * tile_size +
            uniforms_ * ElementwiseCall<float>::unrolled * kernels_.lanes) *
           sizeof(float);
  }
  double nanoseconds_per_element() const { return nanoseconds_; }

 private:
  /// In elements. Half a dozen registers of this size fit in L1 beside the operands' lines.
  static constexpr std::int64_t tile_size = 1024;
  static constexpr std::uint8_t unused = 255;

  /// Its result has the number of the instruction.
  struct Instruction {
    enum class Kind : std::uint8_t { load, compute, store };
    Kind kind;
    DType dtype = f32;
    /// What it loads or stores. For `compute`, an output that it may write to directly.
    std::uint8_t plane = unused;
    std::uint8_t reg = unused;
    std::uint8_t arity = 0;
    std::uint8_t element_bytes = sizeof(float);
    std::array<std::uint16_t, 4> in = {};
    Microkernel<float> op = nullptr;
    /// The function that `op` calls, if it is the scalar fallback.
    double (*scalar)(double, double) = nullptr;
    /// A load of one number throughout. It has a short register of its own, filled once.
    bool is_uniform = false;
  };
  class Compiler;
  class TileRun;

  const ElementwiseKernels<float>& kernels_;
  std::vector<Instruction> code_;
  std::size_t registers_ = 0;
  std::uint8_t uniforms_ = 0;
  double nanoseconds_ = 0;
};

}  // namespace gradcut::backend::cpu
