// concat and slice_update. Each task copies its share of every piece.

#include "backend/cpu/indexing/strided_copy.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/partition.hpp"
#include "ops/slicing.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

class ConcatKernel final : public Kernel {
 public:
  ConcatKernel(const StepView& step, const Machine& machine) {
    const auto& [buffer, dtype, whole] = step.output();
    const auto axis = static_cast<std::size_t>(step.node().get<attr::Axis>().axis);
    const bool is_update = step.node().is(op::slice_update);
    for (Index start = 0; pieces_.size() < step.input_count();) {
      const Layout& from = step.operand(pieces_.size()).layout;
      const Layout to = is_update && !pieces_.empty()
                            ? ops::slice_layout(whole, step.node().attributes)
                            : sliced(whole, axis, {start, from.sizes[axis], 1});
      nanoseconds += pieces_.emplace_back(dtype, from, to).nanoseconds();
      start += from.sizes[axis];
    }
    tasks[0] = machine.tasks_for(nanoseconds);
    // slice_update writes the update over a copy of the base, so the update runs in a second phase.
    if (is_update) tasks[1] = machine.tasks_for(pieces_[1].nanoseconds());
    if (const Index rows = first_dim_before(whole.sizes, axis); rows > 1)
      partition = by_leading_dims(step, rows);
  }

  void run(const Launch& launch, std::size_t phase, std::size_t task) const override {
    for (std::size_t i = phase; i < (tasks[1] > 0 ? phase + 1 : pieces_.size()); ++i) {
      pieces_[i].run(launch.operands[i], launch.operands[pieces_.size()], tasks[phase], task);
    }
  }

  void run_units(const Launch& launch, Index begin, Index end) const override {
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      pieces_[i].run_units(launch.operands[i], launch.operands[pieces_.size()], begin, end,
                           partition.units);
    }
  }

 private:
  std::vector<StridedCopy> pieces_;
};

}  // namespace

std::unique_ptr<Kernel> make_concat(const StepView& step, const Machine& machine) {
  return std::make_unique<ConcatKernel>(step, machine);
}

}  // namespace gradcut::backend::cpu
