#include "autodiff/slice_gradients.hpp"

#include <algorithm>
#include <tuple>

#include "base/dims.hpp"
#include "gradcut/ops.hpp"
#include "ir/op_record.hpp"

namespace gradcut::autodiff {
namespace {

struct Run {
  std::int64_t axis;
  std::int64_t start;
  std::int64_t stop;
  const SliceGradient* slice;
};

/// The slice as a contiguous range at a static position, or nothing if it is not one.
std::optional<Run> run_of(const Value& whole, const SliceGradient& slice) {
  const auto axis = attr::get<attr::Axis>(slice.attributes).axis;
  const auto& range = attr::get<attr::Slice>(slice.attributes).range;
  if (!whole.dim(axis).is_static() || !is_static(range) ||
      attr::get<attr::Slice>(slice.attributes).step != 1)
    return std::nullopt;
  const SliceRange found =
      resolve_slice(whole.dim(axis).size(), range[0].size(), range[1].size(), 1);
  return Run{axis, found.first, found.first + found.count, &slice};
}

Value alone(const Value& whole, const SliceGradient& slice) {
  return ir::record_of(op::slice).gradient(
      {{whole}, {}, {slice.seed}, slice.attributes, {true}})[0];
}

Value side_by_side(const Value& whole, std::span<const Run> runs) {
  const std::int64_t axis = runs[0].axis;
  Values parts;
  std::int64_t done = 0;
  const auto fill_up_to = [&](std::int64_t position) {
    if (done < position) parts.push_back(zeros_like(slice(whole, axis, done, position)));
  };
  for (const Run& run : runs) {
    fill_up_to(run.start);
    parts.push_back(run.slice->seed);
    done = run.stop;
  }
  fill_up_to(whole.dim(axis).size());
  return concat(parts, axis);
}

}  // namespace

Value join_slice_gradients(const Value& whole, const std::vector<SliceGradient>& slices) {
  Value total;
  const auto add = [&](const Value& part) { total = total.defined() ? total + part : part; };
  std::vector<Run> runs;
  for (const SliceGradient& slice : slices) {
    if (const std::optional<Run> run = run_of(whole, slice)) {
      runs.push_back(*run);
    } else {
      add(alone(whole, slice));
    }
  }
  std::ranges::stable_sort(runs, {},
                           [](const Run& run) { return std::tuple(run.axis, run.start); });
  for (auto first = runs.begin(); first != runs.end();) {
    auto end = first + 1;
    while (end != runs.end() && end->axis == first->axis && end->start >= end[-1].stop) ++end;
    add(end - first == 1 ? alone(whole, *first->slice) : side_by_side(whole, {first, end}));
    first = end;
  }
  return total;
}

}  // namespace gradcut::autodiff
