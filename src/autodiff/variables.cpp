#include "autodiff/variables.hpp"

#include <algorithm>
#include <optional>
#include <span>

#include "gradcut/index.hpp"
#include "ir/rewrite.hpp"
#include "ops/call_site.hpp"

namespace gradcut::autodiff {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

/// Whether an op only picks or rearranges the elements of its first operand.
bool is_selection(const Node& node) {
  return node.op->kind == ir::OpKind::view ||
         node.is(op::gather, op::flatten, op::unflatten, op::squeeze, op::unsqueeze);
}

/// The positions from `first` to before `last` along an axis. Negative ones count from the end.
struct Span {
  std::int64_t axis;
  std::int64_t first;
  std::int64_t last;
};

/// What a slice, or a gather by one constant index, takes of its operand, if that is known.
std::optional<Span> span_of(const Graph& graph, const Node& node) {
  if (!node.is(op::slice, op::gather)) return std::nullopt;
  Span span{node.get<attr::Axis>().axis, 0, 0};
  if (node.is(op::gather)) {
    const std::optional<double> index = ops::constant_number(graph.handle(node.inputs[1]));
    if (!index) return std::nullopt;
    span.first = static_cast<std::int64_t>(*index);
    span.last = span.first == -1 ? to_end : span.first + 1;
  } else {
    const auto& range = node.get<attr::Slice>().range;
    if (!range[0].is_static() || !range[1].is_static() || node.get<attr::Slice>().step < 0)
      return std::nullopt;
    span.first = range[0].size();
    span.last = range[1].size();
  }
  const Dim& length = graph.type(node.inputs[0]).shape[span.axis];
  for (std::int64_t* end : {&span.first, &span.last}) {
    if (*end < 0) *end += length.is_static() ? length.size() : to_end;
  }
  return span;
}

bool are_disjoint(const Graph& graph, const Node& a, const Node& b) {
  const std::optional<Span> first = span_of(graph, a);
  const std::optional<Span> second = span_of(graph, b);
  return first && second && first->axis == second->axis &&
         (first->last <= second->first || second->last <= first->first);
}

/// For an unused selection `x`, finds a value that `x` is taken from and whose same elements `ys`
/// may read by another path. `gradient(f(x), x[0])` is such a case if the C++ compiler evaluates
/// `x[0]` first.
ValueId source_read_otherwise(const Graph& graph, const std::vector<ValueId>& ys, ValueId x) {
  const auto reads = [](const Node& node, ValueId id) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == id && node.reads(i)) return true;
    }
    return false;
  };
  const std::span<const Node> later = std::span(graph.nodes).subspan(graph.values[x].node);
  if (!is_selection(later[0]) || std::ranges::count(ys, x) > 0 ||
      std::ranges::any_of(later, [&](const Node& node) { return reads(node, x); }))
    return ir::none;
  const std::vector<bool> needed = ir::ancestors(graph, ys);
  // The search stops at an identity, which is a copy made to be distinct from its operand.
  for (const Node* link = later.data();
       link != nullptr && is_selection(*link) && !link->is(op::identity);
       link = graph.producer(link->inputs[0])) {
    const ValueId source = link->inputs[0];
    if (std::ranges::count(ys, source) > 0) return source;
    bool is_read = false;
    for (std::size_t index = 0; index < needed.size(); ++index) {
      const Node& node = graph.nodes[index];
      if (!needed[index] || !reads(node, source)) continue;
      if (!are_disjoint(graph, *link, node)) return source;
      is_read = true;
    }
    if (is_read) break;
  }
  return ir::none;
}

}  // namespace

void require_variables(std::string_view function, const Values& ys, const Values& xs) {
  const Graph& graph = Graph::of(xs.at(0));
  const std::vector<ValueId> results = graph.ids(ys);
  const auto is_older_than = [&](std::uint32_t node) {
    return [&, node](ValueId y) {
      return graph.values[y].node == ir::none || graph.values[y].node < node;
    };
  };
  for (const ValueId y : results) graph.require_defined(y);
  for (const Value& x : xs) {
    const ValueId id = graph.id(x);
    graph.require_defined(id);
    if (graph.constant(id) != nullptr) {
      fail(
          "{}: {} is a constant, and the ops on it have been folded: make it an input, or use "
          "grad()",
          function, ops::describe(x));
    }
    // A parameter is declared when it is first used, so a late one is not a mistake.
    const std::uint32_t node = graph.values[id].node;
    if (node == ir::none) continue;
    std::string cause;
    if (std::ranges::all_of(results, is_older_than(node))) {
      cause = "was made after " + ops::describe(ys[0]);
    } else if (const ValueId source = source_read_otherwise(graph, results, id);
               source != ir::none) {
      cause = fmt::format("is taken from {}, but {} was not computed from it",
                          ops::describe(graph.handle(source)), ops::describe(ys[0]));
    } else {
      continue;
    }
    fail(
        "{}: {}, the result of {}, {}, so the derivative would be zero. Each index or op gives a "
        "new value: "
        "write gradient(y, x)[0] in place of gradient(y, x[0]), or keep x[0] in a variable and "
        "compute y from that",
        function, ops::describe(x), ir::describe(graph.nodes[node]), cause);
  }
}

}  // namespace gradcut::autodiff
