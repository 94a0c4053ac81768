// Programs in Graphviz's language.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::inspect {

/// One program, or the halves of a plan, with a mark for each node that is to be drawn.
std::string to_dot(std::span<const Program> programs, const std::vector<std::vector<bool>>& chosen);

}  // namespace gradcut::inspect
