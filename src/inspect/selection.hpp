// The ops that a Filter lets through.
#pragma once

#include "gradcut/inspect.hpp"
#include "ir/graph.hpp"

namespace gradcut::inspect {

/// For each program, a mark for each node. Values of one name are neighbours across the programs.
/// It throws for a name that none of them has.
std::vector<std::vector<bool>> select(std::span<const Program> programs, const Filter& filter);

/// The nodes of a fused op's body, and otherwise none.
std::span<const ir::Node> fused_nodes(const ir::Node& node);
/// Of its results, and of the values within it if it is fused.
std::vector<std::string> names_made_by(const ir::Graph& graph, const ir::Node& node);

}  // namespace gradcut::inspect
