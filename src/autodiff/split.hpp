// Carrying out a choice of saved values.
#pragma once

#include "autodiff/phases.hpp"
#include "gradcut/split.hpp"

namespace gradcut::autodiff {

Split split(const Program& joint, const std::vector<Phase>& phases, const Saveable& saveable);

/// The same for a program that stays whole: its backward ops read repeats of what is not saved.
Program rematerialise(const Program& program, const std::vector<Phase>& phases,
                      const Saveable& saveable);

}  // namespace gradcut::autodiff
