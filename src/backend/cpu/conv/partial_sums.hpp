// What the gradients of a convolution's weights share. The sum runs over all places and the result
// is small, so the places are cut into chunks, whose partial results a second phase adds in order.
#pragma once

#include "backend/cpu/partition.hpp"
#include "backend/cpu/simd/rows.hpp"

namespace gradcut::backend::cpu {

class PartialSumsKernel : public Kernel {
 public:
  void run(const Launch& launch, std::size_t phase, std::size_t task) const final;
  void run_units(const Launch& launch, std::int64_t begin, std::int64_t end) const final;

 protected:
  PartialSumsKernel(const StepView& step, const Machine& machine);

  /// The result has so many blocks. Each image has so many rows to sum over, and a chunk at least
  /// `least_rows`. `nanoseconds` must be set.
  void divide(const StepView& step, const Machine& machine, std::int64_t blocks,
              std::int64_t rows_in_image, std::int64_t least_rows);
  /// Writes one block of `totals`, which are laid out as the result is.
  virtual void sum_block(const Launch& launch, std::int64_t block, WorkRange rows,
                         float* totals) const = 0;

 private:
  void sum_blocks(const Launch& launch, std::int64_t begin, std::int64_t end) const;

  const ReduceKernels<float>& sums_;
  bool flushes_;
  std::int64_t elements_;
  std::int64_t blocks_ = 1;
  Chunks chunks_{1, 1, 1};
};

}  // namespace gradcut::backend::cpu
