#include "passes/backprop.hpp"

#include <algorithm>

#include "base/dims.hpp"
#include "gradcut/ops.hpp"
#include "ops/site.hpp"

namespace gradcut::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;
using Values = std::vector<Value>;

struct SweepSettings {
  std::uint32_t number = 0;
  /// The operand of each `by_mode` that is followed.
  std::size_t branch = 0;
  /// Nothing older than these can lie on a path.
  ValueId first_value = 0;
  std::size_t first_node = 0;
};

class Sweep {
 public:
  Sweep(Graph& graph, const SweepSettings& settings, const Values& xs)
      : graph_(graph),
        settings_(settings),
        xs_(graph.ids(xs)),
        end_node_(graph.nodes.size()),
        states_(graph.values.size() - settings.first_value) {
    for (const ValueId x : xs_) state(x).active = true;
    for (std::size_t index = settings.first_node; index < end_node_; ++index) {
      const Node& node = graph.nodes[index];
      const std::vector<bool> wanted = wanted_inputs(node);
      if (std::ranges::count(wanted, true) == 0) continue;
      for (const ValueId output : node.outputs) {
        state(output).active |= is_float(graph.type(output).dtype);
      }
    }
  }

  /// Whether a path went through a `by_mode`, so that the other branch needs a sweep of its own.
  bool met_modes() const { return met_modes_; }

  Values run(const Values& ys, const Values& seeds) {
    for (std::size_t i = 0; i < ys.size(); ++i) {
      const ValueId y = graph_.id(ys[i]);
      const ir::OriginScope origin(graph_, origin_for(graph_.producer(y)));
      if (is_active(y)) receive(y, seeds[i]);
    }
    for (std::size_t index = end_node_; index-- > settings_.first_node;) {
      const std::vector<ValueId>& outputs = graph_.nodes[index].outputs;
      if (std::ranges::any_of(outputs, [&](ValueId id) { return is_reached(id); })) {
        visit(Node(graph_.nodes[index]));  // a copy, since emitting moves the nodes
      }
    }
    const ir::OriginScope origin(graph_, origin_for(nullptr));
    Values gradients;
    for (const ValueId x : xs_) gradients.push_back(is_reached(x) ? finish(x) : Value());
    return gradients;
  }

 private:
  struct State {
    /// It depends on one of the xs.
    bool active = false;
    /// One of the ys depends on it, though perhaps through ops whose gradient is zero.
    bool reached = false;
    Value gradient;
  };

  State& state(ValueId id) { return states_[id - settings_.first_value]; }
  bool is_active(ValueId id) { return id >= settings_.first_value && state(id).active; }
  bool is_reached(ValueId id) { return is_active(id) && state(id).reached; }

  std::vector<bool> wanted_inputs(const Node& node) {
    std::vector<bool> wanted(node.inputs.size());
    if (node.op->stops_gradient) return wanted;
    for (std::size_t i = 0; i < wanted.size(); ++i) wanted[i] = is_active(node.inputs[i]);
    for (const std::size_t i : node.schema().shape_only) wanted[i] = false;
    if (node.is("by_mode")) {
      met_modes_ |= wanted[0] || wanted[1];
      wanted[1 - settings_.branch] = false;
    }
    return wanted;
  }

  std::shared_ptr<const ir::Origin> origin_for(const Node* forward) const {
    ir::Origin origin;
    if (forward != nullptr) {
      origin.module = forward->origin->module;
      origin.location = forward->origin->location;
      origin.gradient_of = forward->op->name + " " + printable(graph_.name(forward->outputs[0]));
    }
    origin.sweep = settings_.number;
    origin.region = graph_.builder.region;
    return std::make_shared<const ir::Origin>(std::move(origin));
  }

  void receive(ValueId id, const Value& part) {
    State& target = state(id);
    target.reached = true;
    if (!part.defined()) return;
    target.gradient = target.gradient.defined() ? target.gradient + part : part;
  }

  /// The whole gradient of a value, named after it.
  Value finish(ValueId id) {
    Value& gradient = state(id).gradient;
    if (!gradient.defined()) gradient = zeros_like(graph_.handle(id));
    const ValueId made = graph_.id(gradient);
    const bool is_new = made >= settings_.first_value + states_.size();
    if (is_new && !graph_.values[made].named && settings_.first_value == 0) {
      graph_.rename(made, graph_.free_name(graph_.name(id) + ".grad"));
    }
    return gradient;
  }

  void visit(const Node& node) {
    GradientCall call{graph_.handles(node.inputs),
                      graph_.handles(node.outputs),
                      {},
                      node.attributes,
                      wanted_inputs(node)};
    if (std::ranges::count(call.wanted, true) == 0) return;
    call.attributes.erase(ir::in_place_attribute);
    const ir::OriginScope origin(graph_, origin_for(&node));
    Values parts;
    const auto has_gradient = [&](ValueId id) { return state(id).gradient.defined(); };
    if (std::ranges::any_of(node.outputs, has_gradient)) {
      for (const ValueId output : node.outputs) {
        call.seeds.push_back(is_float(graph_.type(output).dtype) ? finish(output) : Value());
      }
      parts = apply_rule(node, call);
    }
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (!call.wanted[i]) continue;
      const bool given = i < parts.size() && parts[i].defined();
      receive(node.inputs[i], given ? unbroadcast(node, parts[i], call.inputs[i]) : Value());
    }
  }

  Values apply_rule(const Node& node, const GradientCall& call) {
    if (node.op->gradient) {
      Values parts = node.op->gradient(call);
      if (node.op->custom && parts.size() != call.inputs.size()) {
        fail("{}: its gradient rule returned {} for {}", ir::describe(node),
             counted(parts.size(), "value"), counted(call.inputs.size(), "input"));
      }
      return parts;
    }
    if (!node.op->decompose) {
      fail("{} has no gradient rule: give it one, or put a stop_gradient after it",
           ir::describe(node));
    }
    // Each operand gets a value of its own, so that one which is given twice is not counted twice.
    const SweepSettings inner{settings_.number, settings_.branch,
                              static_cast<ValueId>(graph_.values.size()), graph_.nodes.size()};
    Values operands = call.inputs;
    Values xs;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!call.wanted[i]) continue;
      xs.push_back(operands[i] = ops::Site("identity", operands[i]).emit({operands[i]}));
    }
    const Values outputs = node.op->decompose(operands, call.attributes);
    const Values found = Sweep(graph_, inner, xs).run(outputs, call.seeds);
    Values parts;
    auto next = found.begin();
    for (const bool wanted : call.wanted) parts.push_back(wanted ? *next++ : Value());
    return parts;
  }

  static Value unbroadcast(const Node& node, const Value& part, const Value& input) {
    if (part.dtype() != input.dtype() || part.rank() < input.rank()) {
      fail("{}: its gradient rule gives {} for {}", ir::describe(node), to_string(part.type()),
           ops::describe(input));
    }
    const bool cannot_broadcast =
        node.op->kind == ir::OpKind::elementwise && node.inputs.size() == 1;
    return cannot_broadcast ? part : sum_to_like(part, input);
  }

  Graph& graph_;
  SweepSettings settings_;
  std::vector<ValueId> xs_;
  std::size_t end_node_;
  std::vector<State> states_;
  bool met_modes_ = false;
};

}  // namespace

Values backprop(Graph& graph, const Values& ys, const Values& seeds, const Values& xs) {
  const std::uint32_t number = ++graph.counters.sweeps;
  Sweep training(graph, {.number = number, .branch = 0}, xs);
  Values gradients = training.run(ys, seeds);
  if (!training.met_modes()) return gradients;

  // One sweep for each mode, so that neither meets the other's infinities or pays for its ops.
  const Values evaluating = Sweep(graph, {.number = number, .branch = 1}, xs).run(ys, seeds);
  ir::Origin joining;
  joining.sweep = number;
  const ir::OriginScope origin(graph, std::make_shared<const ir::Origin>(joining));
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (!gradients[i].defined() && !evaluating[i].defined()) continue;
    const auto or_zeros = [&](const Value& g) { return g.defined() ? g : zeros_like(xs[i]); };
    const Value first = or_zeros(gradients[i]);
    gradients[i] = by_mode(first, or_zeros(evaluating[i]));
  }
  return gradients;
}

}  // namespace gradcut::passes
