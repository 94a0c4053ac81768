// Groups steps into stages.
#pragma once

#include <cstddef>

#include "plan/bands.hpp"
#include "plan/plan.hpp"

namespace gradcut::plan {

struct Scheduling {
  Capacity capacity;
  bool side_by_side = false;
  bool bands = false;
};

/// Fills in the order, the stages and their bands. Steps outside bands share a stage if they are
/// independent, none can keep all threads busy alone, and running them in parallel saves more time
/// than handing work over costs.
void schedule(Plan& plan, const Scheduling& scheduling);

}  // namespace gradcut::plan
