#include "inspect/gradient_flow.hpp"

#include "base/fail.hpp"

namespace gradcut::inspect {
namespace {

bool is_piecewise_constant(const ir::Node& node) {
  return node.is(op::floor, op::ceil, op::round, op::sign, op::floor_div);
}

bool passes_gradient(const ir::Graph& graph, const ir::Node& node, std::size_t operand,
                     ir::ValueId output) {
  return !node.op->stops_gradient && !is_piecewise_constant(node) && node.reads(operand) &&
         !(node.is(op::straight_through) && operand == 0) && is_float(graph.type(output).dtype);
}

}  // namespace

GradientFlow::GradientFlow(const ir::Graph& graph)
    : graph_(graph),
      is_active_(graph.values.size()),
      is_reached_(graph.values.size()),
      stop_after_(graph.values.size()),
      stop_before_(graph.values.size()) {
  for (const ir::Source& source : graph.sources)
    is_active_[source.value] = !source.frozen && source.role != ir::Source::Role::buffer &&
                               is_float(graph.type(source.value).dtype);
  const auto for_each_link = [&](const ir::Node& node, const auto& visit) {
    for (const ir::ValueId output : node.outputs) {
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        visit(node.inputs[i], output, passes_gradient(graph, node, i, output));
    }
  };
  for (const ir::Node& node : graph.nodes) {
    for_each_link(node, [&](ir::ValueId from, ir::ValueId to, bool passes) {
      if (is_active_[from] && passes) is_active_[to] = true;
      if (stop_before_[to] == nullptr)
        stop_before_[to] = is_active_[from] && !passes ? &node : stop_before_[from];
    });
  }
  for (const ir::Result& result : graph.results) is_reached_[result.value] = true;
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const ir::Node& node = graph.nodes[index];
    for_each_link(node, [&](ir::ValueId from, ir::ValueId to, bool passes) {
      if (is_reached_[to] && passes) is_reached_[from] = true;
      if (is_reached_[to] || stop_after_[to] != nullptr)
        stop_after_[from] = passes ? stop_after_[to] : &node;
    });
  }
}

std::string GradientFlow::obstacle(ir::ValueId id) const {
  if (!is_float(graph_.type(id).dtype)) return "it is not a float";
  if (const std::uint32_t source = graph_.values[id].source; source != ir::none && !is_active_[id])
    return graph_.sources[source].role == ir::Source::Role::buffer ? "it is a buffer"
                                                                   : "it is frozen";
  if (graph_.constant(id) != nullptr) return "it is a constant";
  if (!is_reached_[id]) {
    return stop_after_[id] == nullptr
               ? "no output depends on it"
               : fmt::format("none comes back through {}", ir::describe(*stop_after_[id]));
  }
  if (is_active_[id]) return "";
  return stop_before_[id] == nullptr
             ? "it depends on nothing that is trained"
             : fmt::format("it depends on what is trained only through {}, which passes none on",
                           ir::describe(*stop_before_[id]));
}

}  // namespace gradcut::inspect
