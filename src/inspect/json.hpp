// The parts of a plan that both a dump and the report have as JSON.
#pragma once

#include "formats/json.hpp"
#include "plan/plan.hpp"

namespace gradcut::inspect {

/// The arena, its buffers, and the chosen steps in the order that they run.
formats::Json plan_json(const plan::Plan& plan,
                        const std::function<bool(const plan::Step&)>& chosen);

}  // namespace gradcut::inspect
