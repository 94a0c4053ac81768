#include "ir/match.hpp"

#include <stdexcept>

#include "support/support.hpp"

namespace {

namespace op = gc::op;
using gc::ir::Pattern;

struct TwoInputs {
  std::optional<gc::ir::Match> match(const Pattern& pattern, const gc::Value& value,
                                     const Pattern::Skips& skips = {}) const {
    return pattern.match(graph, graph.id(value), skips);
  }
  gc::ir::Match matched(const Pattern& pattern, const gc::Value& value) const {
    if (const auto found = match(pattern, value)) return *found;
    throw std::logic_error("the pattern does not match");
  }

  gc::Program program;
  const gc::ir::Graph& graph = gc::ir::Graph::of(program);
  gc::Value a = program.input("a", gc::f32, {3});
  gc::Value b = program.input("b", gc::f32, {3});
  Pattern x = Pattern::any();
  Pattern y = Pattern::any();
};

TEST_CASE_FIXTURE(TwoInputs, "a pattern gives the value of each of its parts") {
  const gc::Value inner = gc::exp(a);
  const Pattern power(op::exp, {x});
  const gc::ir::Match found = matched(power - y, inner - b);
  CHECK(found[x] == graph.id(a));
  CHECK(found[y] == graph.id(b));
  CHECK(found[power] == graph.id(inner));
  CHECK_FALSE(match(power - y, b - inner));
}

TEST_CASE_FIXTURE(TwoInputs, "a part that occurs twice must match one value") {
  CHECK(match(x * x, a * a));
  CHECK_FALSE(match(x * x, a * b));
  CHECK(match(x * y, a * a));
}

TEST_CASE_FIXTURE(TwoInputs, "a later operand makes the search take back an earlier order") {
  const gc::ir::Match found = matched((x + y) / x, (a + b) / b);
  CHECK(found[y] == graph.id(a));
  CHECK_FALSE(match((x - y) / x, (a - b) / b));
}

TEST_CASE_FIXTURE(TwoInputs, "numbers match to within the rounding of float32") {
  CHECK(match(x * 0.1, 0.1 * a));
  CHECK_FALSE(match(x * 0.1, 0.10001 * a));
  CHECK_FALSE(match(x * HUGE_VAL, a * 3e38));
  CHECK_FALSE(match(x * 1, a * b));
}

TEST_CASE_FIXTURE(TwoInputs, "an alternative that fails leaves nothing bound") {
  const auto is_b = [&](const gc::ir::Match&, gc::ir::ValueId id) { return id == graph.id(b); };
  const gc::ir::Match found = matched(Pattern(op::exp, {x.where(is_b) | y}), gc::exp(a));
  CHECK(found[x] == gc::ir::none);
  CHECK(found[y] == graph.id(a));
}

TEST_CASE_FIXTURE(TwoInputs, "skipped nodes are looked through") {
  const gc::Value product = a * gc::stop_gradient(a);
  CHECK_FALSE(match(x * x, product));
  CHECK(match(x * x, product, [](const gc::ir::Node& node) { return node.is(op::stop_gradient); }));
}

}  // namespace
