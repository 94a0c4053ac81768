// The ops that a Filter lets through.
#pragma once

#include "gradcut/inspect.hpp"
#include "ir/graph.hpp"

namespace gradcut::inspect {

/// Marks the selected nodes of each program. Values with the same name count as neighbours across
/// the programs. Throws for a name that no program has.
std::vector<std::vector<bool>> select(std::span<const Program> programs, const Filter& filter);

/// The nodes of a fused op's body, or no nodes for any other op.
std::span<const ir::Node> fused_nodes(const ir::Node& node);
/// The names of a node's results and, if it is fused, of the values within it.
std::vector<std::string> names_made_by(const ir::Graph& graph, const ir::Node& node);

}  // namespace gradcut::inspect
