// In-place buffer reuse: a step writes its result over one of its operands.
#pragma once

#include "plan/plan.hpp"

namespace gradcut::plan {

/// Whether a slot covers its whole buffer, in row-major order.
bool fills_buffer(const Plan& plan, const Slot& slot);

/// Follows the `in_place` hints that are safe, and drops the copies that this makes pointless.
/// State is written early only when no step that can fail is left, so a failed call changes
/// nothing.
void reuse_buffers(Plan& plan, bool any_step_can_fail);

}  // namespace gradcut::plan
