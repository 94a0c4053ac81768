#include "backend/cpu/partition.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace gradcut::backend::cpu {

using Index = std::int64_t;

Index parts_of(const StepView& step, std::size_t operand, const Sizes& sizes,
               const Sizes& strides) {
  Sizes merged = sizes;
  Sizes steps = strides;
  coalesce(merged, {&steps, 1});
  if (merged.empty() || steps[0] <= 0) return 1;
  const plan::Slot& slot = step.operand(operand);
  const auto elements = static_cast<Index>(step.buffer_bytes(operand) / element_bytes(slot.dtype));
  const Extent rest = extent_of(without_axis(merged, 0), without_axis(steps, 0));
  const bool stays_inside =
      slot.layout.offset + rest.begin >= 0 && slot.layout.offset + rest.end <= steps[0];
  return stays_inside && elements % steps[0] == 0 && elements / steps[0] == merged[0] ? merged[0]
                                                                                      : 1;
}

plan::Partition by_leading_dims(const StepView& step, Index units,
                                std::initializer_list<std::size_t> whole) {
  plan::Partition partition{units};
  partition.parts.reserve(step.operand_count());
  for (std::size_t i = 0; i < step.operand_count(); ++i) {
    const Layout& layout = step.operand(i).layout;
    partition.parts.push_back(
        std::ranges::count(whole, i) > 0 ? 1 : parts_of(step, i, layout.sizes, layout.strides));
  }
  return partition;
}

Index first_dim_before(const Sizes& sizes, std::size_t end) {
  for (std::size_t axis = 0; axis < end; ++axis) {
    if (sizes[axis] != 1) return sizes[axis];
  }
  return 1;
}

Chunks::Chunks(Index units, Index unit_rows, Index wanted_rows)
    : units_(units),
      unit_rows_(unit_rows),
      // The grain is a power of two, so that the grains of several sums have a small common
      // multiple.
      grain_(static_cast<Index>(
          std::bit_ceil(static_cast<std::uint64_t>(ceil_div(wanted_rows, unit_rows))))),
      pieces_(std::max<Index>(unit_rows / wanted_rows, 1)) {}

WorkRange Chunks::rows(Index chunk) const {
  const Index unit = chunk / pieces_ * grain_;
  WorkRange share(std::min(grain_, units_ - unit) * unit_rows_, pieces_, chunk % pieces_);
  share.begin += unit * unit_rows_;
  share.end += unit * unit_rows_;
  return share;
}

}  // namespace gradcut::backend::cpu
