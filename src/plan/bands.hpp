// Finds sequences of steps that can run band by band.
#pragma once

#include <span>
#include <vector>

#include "plan/plan.hpp"

namespace gradcut::plan {

/// The hardware that the steps will run on.
struct Capacity {
  std::size_t threads = 1;
  /// The size of each thread's private cache.
  std::size_t cache_bytes = 0;
  /// Less work than this is not worth handing to another thread.
  static constexpr double shortest_task_ns = 6000;
};

/// Steps in a valid order. They form one banded stage if `bands.count` is not 0, and otherwise are
/// scheduled individually.
struct Sequence {
  std::vector<std::uint32_t> steps;
  Bands bands = {};
};

/// Regroups the steps of the forward or the backward half, and marks buffers `local` where
/// possible.
std::vector<Sequence> find_bands(Plan& plan, std::span<const std::uint32_t> steps,
                                 const Capacity& capacity);

}  // namespace gradcut::plan
