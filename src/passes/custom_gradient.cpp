// A gradient that the user writes for a piece of a program.
#include <algorithm>

#include "base/dims.hpp"
#include "gradcut/autodiff.hpp"
#include "gradcut/ops.hpp"
#include "ops/site.hpp"

namespace gradcut {
namespace {

using ir::Graph;
using ir::ValueId;
using Values = std::vector<Value>;

/// A float that the piece read behind the rule's back would silently get no gradient.
void refuse_captures(const ops::Site& site, std::size_t first_node, const Values& inputs,
                     const Values& outputs) {
  const Graph& graph = site.graph();
  const std::vector<ValueId> declared = graph.ids(inputs);
  const auto check = [&](ValueId id) {
    const std::uint32_t node = graph.values[id].node;
    const bool is_inner = node != ir::none && node >= first_node;
    if (is_inner || !is_float(graph.type(id).dtype) || graph.constant(id) != nullptr) return;
    if (std::ranges::count(declared, id) == 0) {
      site.refuse("the piece reads {}, which is not among its inputs", printable(graph.name(id)));
    }
  };
  for (std::size_t index = first_node; index < graph.nodes.size(); ++index) {
    const ir::Node& node = graph.nodes[index];
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.reads(i)) check(node.inputs[i]);
    }
  }
  std::ranges::for_each(graph.ids(outputs), check);
}

Values declare(Program& block, std::string_view prefix, const Values& like) {
  Values declared;
  for (const Value& value : like) {
    declared.push_back(
        block.input(fmt::format("{}{}", prefix, declared.size()), value.dtype(), value.shape()));
  }
  return declared;
}

}  // namespace

Values with_gradient(const Values& inputs, const std::function<Values(const Values&)>& forward,
                     const std::function<Values(const GradientCall&)>& backward,
                     std::source_location where) {
  if (inputs.empty()) fail("with_gradient at {}: it needs an input", ir::location_text(where));
  Graph& graph = Graph::of(inputs[0]);
  const std::size_t first_node = graph.nodes.size();
  Values operands = forward(inputs);
  const auto outputs = static_cast<std::int64_t>(operands.size());
  const ops::Site site("with_gradient", inputs, where);
  refuse_captures(site, first_node, inputs, operands);

  auto block = std::make_shared<Program>();
  Graph::of(*block).counters = graph.counters;
  GradientCall call;
  call.outputs = declare(*block, "output", operands);
  call.inputs = declare(*block, "input", inputs);
  call.seeds = declare(*block, "seed", operands);
  for (const Value& input : inputs) call.wanted.push_back(is_float(input.dtype()));
  const Values found = backward(call);
  if (found.size() != inputs.size()) {
    site.refuse("the gradient returned {} for {}", counted(found.size(), "value"),
                counted(inputs.size(), "input"));
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    block->output(fmt::format("gradient{}", i),
                  found[i].defined() ? found[i] : zeros_like(call.inputs[i]));
  }
  graph.counters.random_streams = Graph::of(*block).counters.random_streams;

  operands.insert(operands.end(), inputs.begin(), inputs.end());
  return site.emit_all("custom_gradient", operands,
                       {{"backward", Block(std::move(block))}, {"outputs", outputs}});
}

}  // namespace gradcut
