// Putting steps into stages.
#pragma once

#include <cstddef>

#include "plan/plan.hpp"

namespace gradcut::plan {

/// Fills in the order and the stages. Steps share a stage if they are independent, none can keep
/// `threads` threads busy alone, and together they save more time than a fork and join costs.
void schedule(Plan& plan, std::size_t threads);

}  // namespace gradcut::plan
