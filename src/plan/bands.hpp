// Finding the runs of steps that can go band by band.
#pragma once

#include <span>
#include <vector>

#include "plan/plan.hpp"

namespace gradcut::plan {

/// What the steps will run on.
struct Capacity {
  std::size_t threads = 1;
  /// The cache that each thread has to itself.
  std::size_t cache_bytes = 0;
  /// Less work than this is not worth handing to another thread.
  static constexpr double shortest_task_ns = 6000;
};

/// Steps in an order in which they can run: as one stage of bands if it has any, or else one by
/// one.
struct Sequence {
  std::vector<std::uint32_t> steps;
  Bands bands = {};
};

/// Regroups the steps of one half, and makes `local` the buffers that can be.
std::vector<Sequence> find_bands(Plan& plan, std::span<const std::uint32_t> steps,
                                 const Capacity& capacity);

}  // namespace gradcut::plan
