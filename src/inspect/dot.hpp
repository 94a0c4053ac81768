// Programs in Graphviz's language.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::inspect {

/// Draws one program, or the halves of a plan. `chosen` marks the nodes that are to be drawn.
std::string to_dot(std::span<const Program> programs, const std::vector<std::vector<bool>>& chosen);

}  // namespace gradcut::inspect
