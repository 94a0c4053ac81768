// Helpers that kernels use to divide their work among tasks, into bands, and into chunks of a sum.
#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

/// An operand's entry in `Partition::parts`, for work that iterates over `sizes` in row-major order
/// and steps through the operand with `strides`.
std::int64_t parts_of(const StepView& step, std::size_t operand, const Sizes& sizes,
                      const Sizes& strides);

/// The partition of work whose units are the leading dims of each operand. The operands listed in
/// `whole` are not partitioned.
plan::Partition by_leading_dims(const StepView& step, std::int64_t units,
                                std::initializer_list<std::size_t> whole = {});

/// The size of the first dim before `end` that is not 1, or 1 if there is none.
std::int64_t first_dim_before(const Sizes& sizes, std::size_t end);

/// A kernel whose tasks are ranges of its units.
class RangeKernel : public Kernel {
 public:
  void run(const Launch& launch, std::size_t /*phase*/, std::size_t task) const final {
    const WorkRange share(partition.units, tasks[0], task);
    run_units(launch, share.begin, share.end);
  }

 protected:
  void divide(const Machine& machine, plan::Partition chosen, double total_nanoseconds) {
    partition = std::move(chosen);
    nanoseconds = total_nanoseconds;
    tasks[0] = machine.tasks_for(nanoseconds, partition.units);
  }
};

/// The rows of a long sum, cut by their shape alone into chunks that are summed separately and then
/// combined in order. A chunk is a whole number of units, or a piece of one unit.
class Chunks {
 public:
  /// Each chunk has `wanted_rows` or somewhat more.
  Chunks(std::int64_t units, std::int64_t unit_rows, std::int64_t wanted_rows);

  std::int64_t count() const { return first_of(units_); }
  /// The number of units in a chunk, or 1 if a chunk is a piece of a unit.
  std::int64_t grain() const { return grain_; }
  std::int64_t first_of(std::int64_t unit) const { return (unit + grain_ - 1) / grain_ * pieces_; }
  WorkRange rows(std::int64_t chunk) const;

 private:
  std::int64_t units_;
  std::int64_t unit_rows_;
  std::int64_t grain_;
  std::int64_t pieces_;
};

}  // namespace gradcut::backend::cpu
