// Choosing between the training form and the eval form of a program.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::ir {

enum class Mode : std::uint8_t { training, eval };

/// Resolves each `by_mode`, and in eval drops the updates.
void choose_mode(Graph& graph, Mode mode);

}  // namespace gradcut::ir
