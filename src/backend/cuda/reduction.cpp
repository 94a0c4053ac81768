// Reductions. How the terms are shared out depends on the shapes alone, so results do not vary.

#include <algorithm>
#include <bit>

#include "backend/cuda/kernels.hpp"
#include "base/arithmetic.hpp"

namespace gradcut::backend::cuda {
namespace {

std::int64_t power_of_two(std::int64_t least, std::int64_t limit) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(least, 1, limit))));
}

/// `lanes` threads that are `step` apart work on each result, in each of `parts` blocks.
struct Sharing {
  Sharing(const Reduction& reduction, bool may_split)
      : step(reduction.is_along_rows ? 1 : power_of_two(reduction.out.count(), 32)),
        lanes(power_of_two(reduction.length / 4, block_threads / step)) {
    constexpr std::int64_t enough_blocks = 512;
    constexpr std::int64_t fewest_turns = 16;
    // Longer runs of one thread would lose precision.
    constexpr std::int64_t most_turns = 1024;
    const std::int64_t turns = reduction.length / lanes;
    blocks = ceil_div(reduction.out.count(), block_threads / lanes);
    if (may_split)
      parts = std::clamp<std::int64_t>(
          std::max(std::min(enough_blocks / blocks, turns / fewest_turns), turns / most_turns), 1,
          1 << 15);
    // A second kernel costs more than a few more turns.
    if (turns <= 4 * fewest_turns) parts = 1;
  }

  std::int64_t step;
  std::int64_t lanes;
  std::int64_t blocks;
  std::int64_t parts = 1;
};

void add_stage(Script& script, const Reduction& reduction, bool may_split) {
  const auto [step, lanes, blocks, parts] = Sharing(reduction, may_split);
  const std::int64_t count = reduction.out.count();
  const std::int64_t each = ceil_div(reduction.length, parts);
  const std::int64_t per_block = block_threads / lanes;
  Routine routine;
  routine.set_grid(blocks, parts);
  routine.reach(reduction.length);
  routine.line("const I lane = threadIdx.x / {} % {}, first = (I)blockIdx.y * {};", step, lanes,
               each);
  routine.line("const I end = first + {0} < {1} ? first + {0} : {1};", each, reduction.length);
  routine.line("for (I base = (I)(blockIdx.x * {}); base < {}; base += {}) {{", per_block, count,
               routine.grid[0] * per_block);
  routine.line("const I m = base + (I)(threadIdx.x / {0} * {1} + threadIdx.x % {1});", step * lanes,
               step);
  routine.line("{} total = {};", reduction.type, reduction.neutral);
  routine.line("for (I r = m < {} ? first + lane : end; r < end; r += {}) {{", count, lanes);
  routine.line("total = {}::of(total, ({})({}));", reduction.op, reduction.type,
               reduction.term(routine));
  routine.line("}}");
  routine.line("total = across<{}, {}, {}>(total);", reduction.op, step, lanes);
  routine.line("if (m < {} && lane == 0) {{", count);
  if (parts == 1) {
    routine.store(reduction.out, "m", "total" + reduction.member, reduction.dtype);
    script.add(routine);
    return;
  }
  // No type that is combined takes more than two words.
  const Array partial = script.temporary(u64, {parts, count, 2});
  routine.line("{}[(I)blockIdx.y * {} + m] = total;", routine.pointer(partial, reduction.type),
               count);
  script.add(routine);
  Reduction rest = reduction;
  rest.length = parts;
  rest.is_along_rows = false;
  rest.term = [&](Routine& last) {
    return fmt::format("{}[r * {} + m]", last.pointer(partial, reduction.type), count);
  };
  add_stage(script, rest, false);
}

/// The part of a reduction that reads an operand along some axes.
Reduction over_axes(const Job& job, const Ints& axes) {
  const Array& x = job.in[0];
  std::array<Layout, 2> groups;  // the dims that are kept, and those that are reduced
  std::array<std::int64_t, 2> finest{INT64_MAX, INT64_MAX};
  for (std::size_t axis = 0; axis < x.sizes().size(); ++axis) {
    const auto group = std::ranges::count(axes, static_cast<std::int64_t>(axis));
    groups[group].sizes.push_back(x.sizes()[axis]);
    groups[group].strides.push_back(x.layout.strides[axis]);
    if (x.sizes()[axis] > 1)
      finest[group] = std::min(finest[group], std::abs(x.layout.strides[axis]));
  }
  const Code offset = offset_of("m", groups[0].sizes, groups[0].strides) + " + " +
                      offset_of("r", groups[1].sizes, groups[1].strides);
  return {job.out[0],
          groups[1].sizes.count(),
          finest[1] < finest[0],
          "",
          working_type(x.dtype),
          "",
          [x, offset](Routine& routine) { return routine.load(x, offset); },
          "",
          x.dtype};
}

Code end_of_range(DType dtype, bool lowest) {
  if (is_float(dtype)) return lowest ? "-INF" : "INF";
  if (dtype == u64) return lowest ? "0" : "~0ull";
  return lowest ? "(i64)(1ull << 63)" : "(i64)(~0ull >> 1)";
}

}  // namespace

void add_reduction(Script& script, const Reduction& reduction) {
  add_stage(script, reduction, true);
}

void write_reduction(const Job& job) {
  Reduction reduction = over_axes(job, job.get<Ints>("axes"));
  if (job.node.is("max") || job.node.is("min")) {
    reduction.op = job.node.is("max") ? "Max" : "Min";
    reduction.neutral = end_of_range(reduction.dtype, job.node.is("max"));
  } else {
    reduction.op = job.node.is("sum") ? "Sum" : "Product";
    reduction.neutral = job.node.is("sum") ? "0" : "1";
    // A product's parts can leave the range of float32 where the whole does not.
    if (job.node.is("prod") || !is_float(reduction.dtype))
      reduction.dtype = is_float(reduction.dtype) ? f64 : u64;
    reduction.type = working_type(reduction.dtype);
  }
  add_reduction(job.script, reduction);
}

void write_ranking(const Job& job) {
  Reduction reduction = over_axes(job, {job.get<std::int64_t>("axis")});
  reduction.op = fmt::format("First<{}, true>", job.node.is("argmax"));
  reduction.type = fmt::format("Ranked<{}>", reduction.type);
  reduction.neutral = "{0, -1}";
  reduction.term = [element = reduction.term, type = reduction.type](Routine& routine) {
    return fmt::format("{}{{{}, r}}", type, element(routine));
  };
  reduction.member = ".place";
  reduction.dtype = i64;
  add_reduction(job.script, reduction);
}

}  // namespace gradcut::backend::cuda
