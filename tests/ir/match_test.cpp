#include "ir/match.hpp"

#include "support/support.hpp"

namespace {

namespace op = gc::op;
using gc::ir::Pattern;

struct TwoInputs {
  std::optional<gc::ir::Match> match(const Pattern& pattern, const gc::Value& value,
                                     const Pattern::Skips& skips = {}) const {
    return pattern.match(graph, graph.id(value), skips);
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
  const auto found = match(power - y, inner - b);
  REQUIRE(found);
  CHECK(found.value()[x] == graph.id(a));
  CHECK(found.value()[y] == graph.id(b));
  CHECK(found.value()[power] == graph.id(inner));
  CHECK_FALSE(match(power - y, b - inner));
}

TEST_CASE_FIXTURE(TwoInputs, "a part that occurs twice must match one value") {
  CHECK(match(x * x, a * a));
  CHECK_FALSE(match(x * x, a * b));
  CHECK(match(x * y, a * a));
}

TEST_CASE_FIXTURE(TwoInputs, "a later operand makes the search take back an earlier order") {
  const auto found = match((x + y) / x, (a + b) / b);
  REQUIRE(found);
  CHECK(found.value()[y] == graph.id(a));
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
  const auto found = match(Pattern(op::exp, {x.where(is_b) | y}), gc::exp(a));
  REQUIRE(found);
  CHECK(found.value()[x] == gc::ir::none);
  CHECK(found.value()[y] == graph.id(a));
}

TEST_CASE_FIXTURE(TwoInputs, "skipped nodes are looked through") {
  const gc::Value product = a * gc::stop_gradient(a);
  CHECK_FALSE(match(x * x, product));
  CHECK(match(x * x, product, [](const gc::ir::Node& node) { return node.is(op::stop_gradient); }));
}

}  // namespace
