// Measures the processor's peak rates, for profiles.
#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

/// The measurement takes about a fifth of a second.
Peak measure_peak(const Machine& machine);

}  // namespace gradcut::backend::cpu
