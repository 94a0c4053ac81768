#include "fine_tuning/activation_pattern.hpp"

#include <cmath>

#include "ir/match.hpp"

namespace gradcut::fine_tuning {
namespace {

using ir::Match;
using ir::Pattern;
using ir::ValueId;

Activation softmax_at(const ir::Graph& graph, const ir::Node& node) {
  return {node.is(op::softmax) ? Activation::Kind::softmax : Activation::Kind::log_softmax,
          node.inputs[0], std::ssize(graph.type(node.inputs[0]).shape) - 1};
}

/// Matches a pattern, looking through the casts that the importer puts around 16-bit float ops.
std::optional<Match> find(const Pattern& pattern, const ir::Graph& graph, ValueId id) {
  return pattern.match(graph, id, [&](const ir::Node& node) {
    return node.is(op::cast, op::identity) && is_float(graph.type(node.outputs[0]).dtype);
  });
}

/// Matches the `where` with which our exporter replaces the NaNs of a row of all minus infinity.
std::optional<Activation> guarded_softmax(const ir::Graph& graph, ValueId id) {
  const Pattern softmax = Pattern(op::softmax, {}) | Pattern(op::log_softmax, {});
  const Pattern is_masked(op::equal, {Pattern::any(), -HUGE_VAL});
  const std::optional<Match> found =
      find({op::where, {is_masked, Pattern::any(), softmax}}, graph, id);
  return found ? std::optional(softmax_at(graph, found->node(softmax))) : std::nullopt;
}

std::optional<Activation> logistic(const ir::Graph& graph, ValueId id) {
  const Pattern power(op::exp, {});
  const std::optional<Match> found = find(1 / (1 + power), graph, id);
  if (!found) return std::nullopt;
  const ValueId operand = found->node(power).inputs[0];
  if (graph.type(operand).shape != graph.type(id).shape) return std::nullopt;
  return Activation{.kind = Activation::Kind::sigmoid, .operand = operand, .negates = true};
}

/// Returns x for x - max(x), which has the same softmax. Any other value is returned as it is.
ValueId unshifted(const ir::Graph& graph, ValueId id, const Ints& axes) {
  const Pattern x = Pattern::any();
  const Pattern largest(op::max, {x});
  const Pattern difference = x - largest;
  const std::optional<Match> found = find(difference, graph, id);
  if (!found) return id;
  const auto reduction = found->node(largest).get<attr::Reduction>();
  return reduction.axes == axes && reduction.keep_dims ? found->node(difference).inputs[0] : id;
}

/// Matches exp(x) / sum(exp(x)), where the two exponentials may be one value or two.
std::optional<Activation> normalised_exponential(const ir::Graph& graph, ValueId id) {
  const Pattern x = Pattern::any();
  const Pattern power(op::exp, {x});
  const Pattern total(op::sum, {Pattern(op::exp, {x})});
  const std::optional<Match> found = find(power / total, graph, id);
  if (!found) return std::nullopt;
  const auto [axes, keep_dims] = found->node(total).get<attr::Reduction>();
  if (axes.size() != 1 || !keep_dims) return std::nullopt;
  return Activation{Activation::Kind::softmax, unshifted(graph, found->node(power).inputs[0], axes),
                    axes[0]};
}

}  // namespace

std::optional<Activation> activation_of(const ir::Graph& graph, const ir::Node& node) {
  if (node.is(op::sigmoid)) return Activation{Activation::Kind::sigmoid, node.inputs[0]};
  if (node.is(op::softmax, op::log_softmax)) return softmax_at(graph, node);
  if (node.is(op::where)) return guarded_softmax(graph, node.outputs[0]);
  if (!node.is(op::div)) return std::nullopt;
  const std::optional<Activation> found = logistic(graph, node.outputs[0]);
  return found ? found : normalised_exponential(graph, node.outputs[0]);
}

}  // namespace gradcut::fine_tuning
