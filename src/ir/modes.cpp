#include "ir/modes.hpp"

#include <algorithm>

#include "ir/blocks.hpp"
#include "ir/rewrite.hpp"

namespace gradcut::ir {

void choose_mode(Graph& graph, Mode mode) {
  if (mode == Mode::eval) graph.updates.clear();
  const auto has_modes = [](const Node& node) {
    return contains_node(node, [](const Node& any) { return any.is(op::by_mode); });
  };
  if (std::ranges::any_of(graph.nodes, has_modes)) {
    rewrite(graph, [&](Node& node) {
      if (node.is(op::by_mode))
        return Values{graph.handle(node.inputs[mode == Mode::eval ? 1 : 0])};
      if (has_modes(node))
        edit_blocks(node, [&](const std::string& /*name*/, Program& block) {
          choose_mode(Graph::of(block), mode);
        });
      return Values{};
    });
  }
  remove_dead_nodes(graph);
}

}  // namespace gradcut::ir
