// Exporters expand layers that their opset has no operator for into primitives. Differentiating
// those one by one would take three times the steps, and save more values.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "gradcut/functional.hpp"
#include "ir/blocks.hpp"
#include "ir/match.hpp"
#include "ir/rewrite.hpp"
#include "passes/standard.hpp"

namespace gradcut::passes {
namespace {

using ir::Graph;
using ir::Match;
using ir::Node;
using ir::Pattern;
using ir::ValueId;

/// The mean of `x` along its last dim, which is kept.
Pattern mean_of(const Pattern& x) {
  const auto shape_in = [x](const Match& match) { return match.graph().type(match[x]).shape; };
  const auto is_along_last_dim = [=](const Match& match, ValueId id) {
    return match.node(id).get<attr::Axes>().axes == Ints{std::ssize(shape_in(match)) - 1};
  };
  const auto keeps_dims = [](const Match& match, ValueId id) {
    return match.node(id).get<attr::Reduction>().keep_dims;
  };
  const auto is_last_dim = [=](const Match& match, ValueId id) {
    const Dim last = shape_in(match).back();
    return last.is_static() && number_in(match.graph(), id) == last.size();
  };
  const Pattern total = Pattern(op::sum, {x}).where(is_along_last_dim).where(keeps_dims);
  const Pattern count =
      Pattern(op::size, {x}).where(is_along_last_dim) | Pattern::any().where(is_last_dim);
  return total / (count | Pattern(op::cast, {count}));
}

/// x (1 + erf(x / sqrt 2)) / 2, with the three factors in any order.
Pattern gelu_of(const Pattern& x) {
  constexpr double root = std::numbers::sqrt2;
  const Pattern gate = 1 + Pattern(op::erf, {(x / root) | (x * (root / 2))});
  return (x * gate * 0.5) | (x * 0.5 * gate) | (gate * 0.5 * x);
}

Pattern rms_norm_of(const Pattern& x, const Pattern& epsilon) {
  const Pattern root(op::sqrt, {mean_of(Pattern(op::pow, {x, 2}) | (x * x)) + epsilon});
  return (x / root) | (x * (1 / root));
}

class Recogniser {
 public:
  explicit Recogniser(Graph& graph) : graph_(graph) {}

  Values operator()(const Node& node) const {
    if (!node.is(op::mul, op::div) || graph_.type(node.outputs[0]).dtype != f32) return {};
    if (const std::optional<Match> found = find(gelu_, node))
      return {gelu(graph_.handle((*found)[x_]))};
    const std::optional<Match> found = find(rms_norm_, node);
    if (!found) return {};
    const NormOptions options{.epsilon = number_in(graph_, (*found)[epsilon_]).value_or(0)};
    const Node* operand = graph_.producer((*found)[x_]);
    if (const std::optional<Match> centred = operand ? find(centred_, *operand) : std::nullopt)
      return {layer_norm(graph_.handle((*centred)[x_]), {}, {}, options)};
    return {rms_norm(graph_.handle((*found)[x_]), {}, options)};
  }

 private:
  /// A match is rejected if a constant with more dims than x changes the rank of the result.
  std::optional<Match> find(const Pattern& pattern, const Node& root) const {
    std::optional<Match> found =
        pattern.match(graph_, root, [](const Node& node) { return node.is(op::identity); });
    if (found &&
        graph_.type((*found)[x_]).shape.size() != graph_.type(root.outputs[0]).shape.size())
      found.reset();
    return found;
  }

  Graph& graph_;
  Pattern x_ = Pattern::any();
  Pattern epsilon_ = Pattern::any().where([](const Match& match, ValueId id) {
    return number_in(match.graph(), id).value_or(-1) >= 0;
  });
  Pattern gelu_ = gelu_of(x_);
  Pattern rms_norm_ = rms_norm_of(x_, epsilon_);
  Pattern centred_ = x_ - mean_of(x_);
};

}  // namespace

bool recognise_layers(Graph& graph) {
  const Recogniser recogniser(graph);
  const bool changed = ir::rewrite(graph, [&](Node& node) {
    if (node.op->kind == ir::OpKind::control) {
      ir::edit_blocks(node, [](const std::string& /*name*/, Program& block) {
        recognise_layers(Graph::of(block));
      });
    }
    return recogniser(node);
  });
  if (changed) ir::remove_dead_nodes(graph);
  return changed;
}

}  // namespace gradcut::passes
