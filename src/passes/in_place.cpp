#include <algorithm>

#include "passes/standard.hpp"

namespace gradcut::passes {

using ir::none;
using ir::ValueId;

bool mark_in_place(ir::Graph& graph) {
  std::vector<std::uint32_t> last_reader(graph.values.size(), none);
  for (std::uint32_t index = 0; index < graph.nodes.size(); ++index) {
    for (const ValueId input : graph.nodes[index].inputs) last_reader[input] = index;
  }
  std::vector<ValueId> state_of(graph.values.size(), none);
  for (const auto [state, next] : graph.updates) state_of[next] = state;
  for (const ir::Result& result : graph.results) last_reader[result.value] = none;

  bool marked = false;
  for (std::uint32_t index = 0; index < graph.nodes.size(); ++index) {
    ir::Node& node = graph.nodes[index];
    Ints operands(node.outputs.size(), -1);
    for (std::size_t out = 0; out < operands.size(); ++out) {
      const Type& type = graph.type(node.outputs[out]);
      for (std::int64_t in = 0; in < std::ssize(node.inputs); ++in) {
        const ValueId input = node.inputs[in];
        const ir::Node* producer = graph.producer(input);
        // State is overwritten only by its own next value, and that choice takes priority.
        const bool is_own_state = state_of[node.outputs[out]] == input;
        const bool is_scratch = producer != nullptr && producer->op->kind != ir::OpKind::given;
        if ((is_own_state || (is_scratch && operands[out] < 0 && state_of[input] == none)) &&
            last_reader[input] == index && std::ranges::count(operands, in) == 0 &&
            graph.type(input).shape == type.shape &&
            element_bytes(graph.type(input).dtype) == element_bytes(type.dtype) &&
            node.may_overwrite(out, static_cast<std::size_t>(in))) {
          operands[out] = in;
        }
      }
    }
    if (std::ranges::max(operands) >= 0) {
      node.attributes.set(std::string(ir::in_place_attribute), std::move(operands));
      marked = true;
    }
  }
  return marked;
}

}  // namespace gradcut::passes
