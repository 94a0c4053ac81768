// These rewrites change the last bits of a sum, which is why they are not part of `simplify`.
#include <algorithm>

#include "base/dims.hpp"
#include "gradcut/ops.hpp"
#include "ir/match.hpp"
#include "ir/rewrite.hpp"
#include "passes/standard.hpp"

namespace gradcut::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

/// The sum of a value, with its dims kept, with any factor common to all terms pulled out of the
/// sum. The result is undefined if there is no such factor.
Value factored_sum(Graph& graph, ValueId id, const Ints& axes, bool keeps_dims) {
  const auto sum_of = [&](ValueId terms) {
    if (Value factored = factored_sum(graph, terms, axes, keeps_dims); factored.defined())
      return factored;
    // Keeping the form of the original sum makes a common subexpression likelier.
    const Value total = sum(graph.handle(terms), axes, keeps_dims);
    return keeps_dims ? total : unsqueeze(total, axes);
  };
  if (const Node* negation = made_by(graph, id, op::neg)) return -sum_of(negation->inputs[0]);
  const Node* product = made_by(graph, id, op::mul);
  for (std::size_t i = 0; product != nullptr && i < 2; ++i) {
    const ValueId terms = product->inputs[i];
    const ValueId factor = product->inputs[1 - i];
    const Shape& shape = graph.type(factor).shape;
    const auto lacking = std::ssize(graph.type(id).shape) - std::ssize(shape);
    const auto is_constant = [&](std::int64_t axis) {
      return axis < lacking || shape[axis - lacking] == 1;
    };
    if (graph.type(terms).shape == graph.type(id).shape && std::ranges::all_of(axes, is_constant))
      return sum_of(terms) * graph.handle(factor);
  }
  return {};
}

}  // namespace

bool shrink(Graph& graph) {
  const std::vector<std::uint32_t> uses = ir::use_counts(graph);
  const bool changed = ir::rewrite(graph, [&](const Node& node) -> Values {
    if (!node.is(op::sum, op::slice)) return {};
    const ValueId input = node.inputs[0];
    const Type type = graph.type(input);
    if (!is_static(type.shape) || element_count(type.shape) == 0 ||
        (type.dtype != f32 && type.dtype != f64))
      return {};
    if (node.is(op::sum)) {
      // Only autodiff's sums are factored, since a user's sum might overflow without its factor.
      const Ints& axes = node.get<attr::Axes>().axes;
      if (node.origin->sweep == 0 || axes.empty()) return {};
      const Value total = factored_sum(graph, input, axes, node.get<attr::Reduction>().keep_dims);
      return total.defined() ? Values{reshape(total, Shape(graph.type(node.outputs[0]).shape))}
                             : Values{};
    }
    const Node* product = made_by(graph, input, op::matmul);
    if (product == nullptr || input >= uses.size() || uses[input] > 1 ||
        node.get<attr::Axis>().axis + 1 != std::ssize(type.shape))
      return {};
    const Values factors = graph.handles(product->inputs);
    Attributes attributes = node.attributes;
    attr::set(attributes, attr::Axis{static_cast<std::int64_t>(factors[1].rank()) - 1});
    return {matmul(factors[0],
                   graph.handle(graph.emit(*node.op, {graph.id(factors[1])}, attributes)[0]))};
  });
  if (changed) ir::remove_dead_nodes(graph);
  return changed;
}

}  // namespace gradcut::passes
