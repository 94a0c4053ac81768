// Assigns each buffer an offset in the arena, based on its liveness.
#pragma once

#include "plan/plan.hpp"

namespace gradcut::plan {

/// Buffers that are alive in the same stage never overlap, so the steps of a stage can run in any
/// order. Sets `arena_bytes` and `live_bytes` too.
void assign_offsets(Plan& plan);

}  // namespace gradcut::plan
