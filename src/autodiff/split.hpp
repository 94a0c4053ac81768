// Splits or rewrites a program according to a choice of saved values.
#pragma once

#include "autodiff/phases.hpp"
#include "gradcut/split.hpp"

namespace gradcut::autodiff {

Split split(const Program& joint, const std::vector<Phase>& phases, const Saveable& saveable);

/// Applies the choice to a program that stays whole. Its backward ops read recomputed copies of the
/// values that are not saved.
Program rematerialise(const Program& program, const std::vector<Phase>& phases,
                      const Saveable& saveable);

}  // namespace gradcut::autodiff
