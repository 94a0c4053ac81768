// Matches patterns of ops in a graph, from a value back to its operands.
//
// A pattern is written as the formula that it matches:
//
//   const Pattern x = Pattern::any();
//   const Pattern logistic = 1 / (1 + Pattern(op::exp, {x}));
//   if (const auto found = logistic.match(graph, id)) use((*found)[x]);
//
// A pattern that occurs twice must match the same value both times. The operands of `add` and `mul`
// match in either order.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ir/graph.hpp"

namespace gradcut::ir {

/// The node that makes a value, if it is of this op. Emitting invalidates the pointer.
inline const Node* made_by(const Graph& graph, ValueId id, OpId op) {
  const Node* node = graph.producer(id);
  return node != nullptr && node->is(op) ? node : nullptr;
}

/// The number that a value holds, if it is a constant of one element.
inline std::optional<double> number_in(const Graph& graph, ValueId id) {
  const Tensor* tensor = graph.constant(id);
  if (tensor == nullptr || tensor->count() != 1) return std::nullopt;
  return tensor->item();
}

/// Follows a value back through the first operand of each node that `skips` accepts.
template <class Predicate>
ValueId skip_nodes(const Graph& graph, ValueId id, const Predicate& skips) {
  for (const Node* node = graph.producer(id); node != nullptr && skips(*node);
       node = graph.producer(id))
    id = node->inputs[0];
  return id;
}

/// Follows a value back through any of these ops.
template <class... Ops>
ValueId skip_ops(const Graph& graph, ValueId id, const Ops&... ops) {
  return skip_nodes(graph, id, [&](const Node& node) { return node.is(ops...); });
}

class Match;

class Pattern {
 public:
  using Test = std::function<bool(const Match&, ValueId)>;
  using Skips = std::function<bool(const Node&)>;

  static Pattern any();
  /// A constant of one element that equals the number, to within the rounding of float32.
  Pattern(double number);
  /// The result of an op whose first operands match these.
  Pattern(OpId op, std::vector<Pattern> operands);

  /// This pattern, where the test also holds. The test can read what has been matched so far.
  Pattern where(Test test) const;

  /// Matches this pattern at a value, looking through any node that `skips` accepts.
  std::optional<Match> match(const Graph& graph, ValueId id, const Skips& skips = {}) const;
  /// Matches a node's first output. A rewrite rule must use this, since its node is out of the
  /// graph.
  std::optional<Match> match(const Graph& graph, const Node& node, const Skips& skips = {}) const;

  /// Matches either pattern, trying `a` first.
  friend Pattern operator|(const Pattern& a, const Pattern& b);
  friend Pattern operator+(const Pattern& a, const Pattern& b) { return {op::add, {a, b}}; }
  friend Pattern operator-(const Pattern& a, const Pattern& b) { return {op::sub, {a, b}}; }
  friend Pattern operator*(const Pattern& a, const Pattern& b) { return {op::mul, {a, b}}; }
  friend Pattern operator/(const Pattern& a, const Pattern& b) { return {op::div, {a, b}}; }

 private:
  friend class Match;
  struct Term;
  class Search;

  explicit Pattern(Term term);

  std::shared_ptr<const Term> term_;
};

/// The value that each part of a pattern has matched.
class Match {
 public:
  /// The value that a part matched, or `none` if it is in an alternative that was not taken.
  ValueId operator[](const Pattern& part) const;
  /// The node that makes the part's value. Emitting invalidates the reference.
  const Node& node(const Pattern& part) const { return node((*this)[part]); }
  const Node& node(ValueId id) const { return *producer(id); }
  const Graph& graph() const { return *graph_; }

 private:
  friend class Pattern;
  Match(const Graph& graph, const Node* root) : graph_(&graph), root_(root) {}
  const Node* producer(ValueId id) const {
    return root_ != nullptr && id == root_->outputs[0] ? root_ : graph_->producer(id);
  }

  const Graph* graph_;
  const Node* root_;
  std::vector<std::pair<const Pattern::Term*, ValueId>> bound_;
};

}  // namespace gradcut::ir
