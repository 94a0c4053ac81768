#include "ir/match.hpp"

#include <algorithm>
#include <cmath>

namespace gradcut::ir {

struct Pattern::Term {
  /// If `op` is set, `parts` are its operands. Otherwise they are alternatives, if there are any.
  OpId op = {};
  std::vector<Pattern> parts = {};
  Test test = {};
};

/// A depth-first search with backtracking. The work that remains is a list on the call stack.
class Pattern::Search {
 public:
  Search(const Graph& graph, const Node* root, const Skips& skips)
      : match_(graph, root), skips_(skips) {}

  std::optional<Match> run(const Pattern& pattern, ValueId id) {
    const Goal goal{pattern, id, nullptr};
    return solve(&goal) ? std::optional(std::move(match_)) : std::nullopt;
  }

 private:
  struct Goal {
    const Pattern& pattern;
    ValueId id;
    const Goal* next;
    /// Whether the pattern's parts have matched, so that only its test remains.
    bool is_test = false;
  };

  bool solve(const Goal* goal) {
    if (goal == nullptr) return true;
    const Term& term = *goal->pattern.term_;
    if (goal->is_test) return (!term.test || term.test(match_, goal->id)) && solve(goal->next);
    const ValueId id = skipped(goal->id);
    if (const ValueId earlier = match_[goal->pattern]; earlier != none)
      return earlier == id && solve(goal->next);

    match_.bound_.emplace_back(&term, id);
    const Goal test{goal->pattern, id, goal->next, true};
    if (term.op.is_builtin() ? solve_op(term, id, test) : solve_alternatives(term, id, test))
      return true;
    match_.bound_.pop_back();
    return false;
  }

  ValueId skipped(ValueId id) const {
    while (skips_ && match_.producer(id) != nullptr && skips_(match_.node(id)))
      id = match_.node(id).inputs[0];
    return id;
  }

  bool solve_alternatives(const Term& term, ValueId id, const Goal& rest) {
    if (term.parts.empty()) return solve(&rest);
    return std::ranges::any_of(term.parts, [&](const Pattern& alternative) {
      const Goal goal{alternative, id, &rest};
      return solve(&goal);
    });
  }

  bool solve_op(const Term& term, ValueId id, const Goal& rest) {
    const Node* node = match_.producer(id);
    if (node == nullptr || !node->is(term.op) || node->inputs.size() < term.parts.size())
      return false;
    if (solve_operands(term.parts, node->inputs, &rest)) return true;
    return node->is(op::add, op::mul) &&
           solve_operands(term.parts, std::array{node->inputs[1], node->inputs[0]}, &rest);
  }

  /// Puts the operands before `rest`, so that they are matched from left to right.
  bool solve_operands(std::span<const Pattern> parts, std::span<const ValueId> ids,
                      const Goal* rest) {
    if (parts.empty()) return solve(rest);
    const Goal last{parts.back(), ids[parts.size() - 1], rest};
    return solve_operands(parts.first(parts.size() - 1), ids, &last);
  }

  Match match_;
  const Skips& skips_;
};

Pattern::Pattern(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}

Pattern::Pattern(double number)
    : Pattern(Term{.test = [number](const Match& match, ValueId id) {
        const double found = number_in(match.graph(), id).value_or(NAN);
        return std::isinf(number) ? found == number
                                  : std::abs(found - number) <= 2e-7 * std::abs(number);
      }}) {}

Pattern::Pattern(OpId op, std::vector<Pattern> operands) : Pattern(Term{op, std::move(operands)}) {}

Pattern Pattern::any() { return Pattern(Term{}); }

Pattern Pattern::where(Test test) const { return Pattern(Term{{}, {*this}, std::move(test)}); }

Pattern operator|(const Pattern& a, const Pattern& b) { return Pattern(Pattern::Term{{}, {a, b}}); }

std::optional<Match> Pattern::match(const Graph& graph, ValueId id, const Skips& skips) const {
  return Search(graph, nullptr, skips).run(*this, id);
}

std::optional<Match> Pattern::match(const Graph& graph, const Node& node,
                                    const Skips& skips) const {
  return Search(graph, &node, skips).run(*this, node.outputs[0]);
}

ValueId Match::operator[](const Pattern& part) const {
  for (const auto& [term, id] : bound_) {
    if (term == part.term_.get()) return id;
  }
  return none;
}

}  // namespace gradcut::ir
