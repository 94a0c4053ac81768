// Custom gradients and backward hooks, which the user writes for a piece of a program.
#include <algorithm>

#include "base/dims.hpp"
#include "gradcut/autodiff.hpp"
#include "gradcut/ops.hpp"
#include "ops/call_site.hpp"
#include "ops/control.hpp"

namespace gradcut {
namespace {

using ir::Graph;
using ir::ValueId;

/// Refuses a piece that reads a float which is not among its inputs, since that value would
/// silently get no gradient.
void refuse_captures(const ops::CallSite& site, std::size_t first_node, const Values& inputs,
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

Values floats_of(Values values) {
  std::erase_if(values,
                [](const Value& value) { return !value.defined() || !is_float(value.dtype()); });
  return values;
}

/// The block of a hook on the gradients of `values`, which may also read the seeds of `linked`.
ir::BlockBuilder::Finished hook_block(
    const Values& values, const Values& linked, const std::source_location& where,
    const std::function<Values(const Values&, const Values&)>& hook) {
  ir::BlockBuilder builder(Graph::of(values[0]));
  const Values own = builder.parameters_like(values);
  const Values others = builder.parameters_like(linked);
  const Values edited = hook(own, others);
  const auto fits = [](const Value& a, const Value& b) {
    return a.defined() && maybe_equal(a.type(), b.type());
  };
  if (!std::ranges::equal(edited, own, fits)) {
    const auto types = [](const Values& list) {
      return join(list, ", ",
                  [](const Value& v) { return v.defined() ? to_string(v.type()) : "nothing"; });
    };
    ops::CallSite("with_hooks", values, where)
        .refuse("a backward hook must return ({}), not ({})", types(own), types(edited));
  }
  return builder.finish(ops::joined({own, others}), edited);
}

/// Passes the floats among `values` through a gradient_hook.
void attach_hook(Values& values, const ir::BlockBuilder::Finished& hook, std::int64_t link,
                 const std::source_location& where) {
  const Values floats = floats_of(values);
  const Values passed = ops::CallSite(op::gradient_hook, floats, where)
                            .emit_all(op::gradient_hook, ops::joined({floats, hook.captured}),
                                      {.backward = hook.block,
                                       .follows = false,
                                       .link = link,
                                       .outputs = std::ssize(floats)});
  auto next = passed.begin();
  for (Value& value : values) {
    if (value.defined() && is_float(value.dtype())) value = *next++;
  }
}

/// Sets the block of the hook on a piece's inputs, which cannot be built until the piece has been.
void follow(Graph& graph, const Values& passed, const Values& outputs, const GradientHooks& hooks,
            const std::source_location& where) {
  const std::uint32_t index = graph.values[graph.id(passed[0])].node;
  const auto [block, captured] = hook_block(passed, outputs, where, hooks.after);
  for (const ValueId id : graph.ids(captured)) {
    if (graph.values[id].node != ir::none && graph.values[id].node >= index) {
      ops::CallSite("with_hooks", passed, where)
          .refuse("a backward hook reads {}, which is made after its inputs",
                  printable(graph.name(id)));
    }
    graph.nodes[index].inputs.push_back(id);
  }
  ir::Node& node = graph.nodes[index];
  const auto before = node.get<attr::GradientHook>();
  attr::set(
      node.attributes,
      attr::GradientHook{
          .backward = block, .follows = true, .link = before.link, .outputs = before.outputs});
}

}  // namespace

Values with_hooks(const Values& inputs, const std::function<Values(const Values&)>& forward,
                  const GradientHooks& hooks, std::source_location where) {
  Graph& graph = ops::CallSite("with_hooks", inputs, where).graph();
  const std::int64_t link = graph.counters.random_streams++;
  const auto unchanged = [](const Values& seeds, const Values& /*linked*/) { return seeds; };
  Values passed = inputs;
  const bool follows = hooks.after && !floats_of(inputs).empty();
  if (follows)
    attach_hook(passed, hook_block(floats_of(inputs), {}, where, unchanged), link, where);

  Values outputs = forward(passed);
  const Values floats = floats_of(outputs);
  if (floats.empty()) return outputs;
  const auto before = [&](const Values& seeds, const Values& /*linked*/) {
    return hooks.before ? hooks.before(seeds) : seeds;
  };
  attach_hook(outputs, hook_block(floats, {}, where, before), link, where);
  if (follows) follow(graph, floats_of(passed), floats, hooks, where);
  return outputs;
}

Values with_gradient(const Values& inputs, const std::function<Values(const Values&)>& forward,
                     const std::function<Values(const GradientCall&)>& backward,
                     std::source_location where) {
  if (inputs.empty()) fail("with_gradient at {}: it needs an input", ir::location_text(where));
  Graph& graph = Graph::of(inputs[0]);
  const std::size_t first_node = graph.nodes.size();
  Values operands = forward(inputs);
  const auto outputs = static_cast<std::int64_t>(operands.size());
  const ops::CallSite site("with_gradient", inputs, where);
  refuse_captures(site, first_node, inputs, operands);

  auto block = std::make_shared<Program>();
  Graph::of(*block).counters = graph.counters;
  GradientCall call;
  call.outputs = declare(*block, "output", operands);
  call.inputs = declare(*block, "input", inputs);
  call.seeds = declare(*block, "seed", operands);
  for (const Value& input : inputs) call.wanted.push_back(is_float(input.dtype()));
  const ProgramScope scope(*block);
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
  return site.emit_all(op::custom_gradient, operands,
                       {.backward = Block(std::move(block)), .outputs = outputs});
}

}  // namespace gradcut
