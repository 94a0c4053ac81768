// Dividing an Expression over the positions of its outputs.
#include <algorithm>

#include "backend/cpu/expression.hpp"
#include "backend/cpu/grid.hpp"
#include "backend/cpu/kernels.hpp"
#include "base/arithmetic.hpp"

namespace gradcut::backend::cpu {
namespace {

Grid grid_of(const StepView& step) {
  Sizes sizes = step.output().layout.sizes;
  std::vector<Sizes> strides;
  for (std::size_t i = 0; i < step.operand_count(); ++i) {
    const Layout& layout = step.operand(i).layout;
    strides.push_back(broadcast_strides(layout.sizes, layout.strides, sizes));
  }
  coalesce(sizes, strides);
  Grid grid;
  grid.operands.resize(strides.size());
  for (std::size_t i = 0; i < strides.size(); ++i) {
    grid.operands[i].element_bytes =
        static_cast<std::int64_t>(element_bytes(step.operand(i).dtype));
    if (sizes.empty()) continue;
    grid.operands[i].column_stride = strides[i].back();
    strides[i] = without_axis(strides[i], sizes.size() - 1);
  }
  if (!sizes.empty()) {
    grid.columns = sizes.back();
    grid.set_rows(without_axis(sizes, sizes.size() - 1), std::move(strides));
  }
  return grid;
}

class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(const StepView& step, const Machine& machine)
      : expression_(step, lane_kernels(machine.isa)),
        grid_(grid_of(step)),
        all_rows_(grid_.outer.count() * grid_.rows) {
    nanoseconds =
        expression_.nanoseconds_per_element() * static_cast<double>(all_rows_ * grid_.columns);
    scratch_bytes = expression_.scratch_bytes();
    tasks[0] = machine.tasks_for(nanoseconds);
    by_columns_ = all_rows_ < 4 * static_cast<std::int64_t>(tasks[0]);
  }

  void run(const Launch& launch, std::size_t /*phase*/, std::size_t task) const override {
    std::int64_t row = 0;
    std::int64_t end = all_rows_;
    std::int64_t column = 0;
    std::int64_t columns = grid_.columns;
    if (tasks[0] > 1 && by_columns_) {
      constexpr std::int64_t grain = 64;  // whole vectors and cache lines
      const Share share(ceil_div(columns, grain), tasks[0], task);
      column = share.begin * grain;
      columns = std::min(share.end * grain, columns) - column;
    } else if (tasks[0] > 1) {
      const Share share(all_rows_, tasks[0], task);
      row = share.begin;
      end = share.end;
    }
    std::array<Plane, Expression::most_planes> planes;
    while (row < end && columns > 0) {
      const std::int64_t matrix = row / grid_.rows;
      const std::int64_t first = row % grid_.rows;
      const std::int64_t rows = std::min(grid_.rows - first, end - row);
      for (std::size_t i = 0; i < grid_.operands.size(); ++i) {
        planes[i] = {grid_.address(launch.operands[i], i, matrix, first, column),
                     grid_.operands[i].row_stride, grid_.operands[i].column_stride};
      }
      expression_.run(rows, columns, planes.data(), launch.scratch);
      row += rows;
    }
  }

 private:
  Expression expression_;
  Grid grid_;
  std::int64_t all_rows_;
  bool by_columns_;
};

}  // namespace

std::unique_ptr<Kernel> make_elementwise(const StepView& step, const Machine& machine) {
  return std::make_unique<ElementwiseKernel>(step, machine);
}

}  // namespace gradcut::backend::cpu
