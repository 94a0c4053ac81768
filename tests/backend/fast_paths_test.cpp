// The kernels that only some shapes reach.
#include "support/fast_paths.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace {

/// A kernel's name is in no plan, but it rounds in its own way. On one instruction set, the usual
/// kernel's blocks may happen to be the same as its own.
bool changes_bits(const std::string& name, const Tensors& inputs, const Body& body,
                  std::size_t gradient) {
  return std::ranges::any_of(gc::instruction_sets(), [&](const std::string& isa) {
    return !same_bits(
        gradients_of(inputs, body, {.instruction_set = isa})[gradient],
        gradients_of(inputs, body, without(name, {.instruction_set = isa}))[gradient]);
  });
}

const Body layer = [](const Values& x) { return gc::tanh(gc::linear(x[0], x[1])); };

}  // namespace

TEST_CASE("Winograd's method matches the reference in all three directions") {
  gc::Random random(0);
  struct Problem {
    gc::Sizes image;
    std::int64_t outputs;
    gc::Ints padding;
  };
  for (const Problem& problem : std::vector<Problem>{{{5, 19, 15, 14}, 37, {1}},
                                                     {{2, 32, 30, 27}, 16, {0, 2}},
                                                     {{70, 24, 2, 2}, 33, {1}},
                                                     {{4, 16, 8, 8}, 261, {1}}}) {
    const Tensors inputs{random.normal(problem.image),
                         random.normal({problem.outputs, problem.image[1], 3, 3}, 0.05)};
    const Body body = [&](const Values& x) {
      return gc::sin(gc::conv(x[0], x[1], {}, {.padding = problem.padding}));
    };
    CHECK(changes_bits("winograd", inputs, body, 1));
    check_path("winograd", inputs, body);
  }
}

TEST_CASE("a small weight's gradient is summed in chunks") {
  gc::Random random(1);
  for (const auto& [rows, inputs, outputs] :
       std::vector<std::array<std::int64_t, 3>>{{1000, 33, 21}, {2051, 2, 40}, {300, 50, 1}}) {
    const Tensors x{random.normal({rows, inputs}), random.normal({outputs, inputs}, 0.1)};
    CHECK(changes_bits("split_depth", x, layer, 1));
    check_path("split_depth", x, layer);
  }
}

TEST_CASE("a few rows or columns are multiplied as dot products") {
  gc::Random random(2);
  for (const auto& [rows, inputs, outputs] :
       std::vector<std::array<std::int64_t, 3>>{{1, 301, 200}, {7, 512, 31}, {90, 259, 2}}) {
    const Tensors x{random.normal({rows, inputs}), random.normal({outputs, inputs}, 0.05)};
    CHECK(changes_bits("thin_products", x, layer, 0));
    check_path("thin_products", x, layer);
  }
}

TEST_CASE("a weight is packed once for all of its uses, and again when it has changed") {
  gc::Random random(3);
  const Tensors inputs{random.normal({3, 70, 45}), random.normal({45, 45}, 0.1)};
  check_path("pack_once", inputs, [](const Values& x) {
    gc::Value y = x[0];
    gc::Value w = gc::sin(x[1]);
    for (int i = 0; i < 6; ++i) {
      y = layer({y, w});
      if (i == 2) w = w * 0.5;
    }
    return y;
  });
  const Body loop = [](const Values& x) {
    return gc::scan({x[0][{0}]}, {x[0]},
                    [&](const Values& carry, const Values& items) {
                      const gc::Value next =
                          layer({layer({carry[0] + items[0], x[1]}), x[1] * items[0][{0}]});
                      return gc::Scanned{{next}, {next}};
                    })
        .outputs[0];
  };
  check_path("pack_once", inputs, loop);
  const gc::Function function(program_of(inputs, loop));
  function.run(inputs);
  const Tensors others{inputs[0], random.normal({45, 45}, 0.1)};
  CHECK(same_bits(function.run(others)[0], evaluate(others, loop)));
}

TEST_CASE("products of bfloat16 go two to a lane, in every layout") {
  gc::Random random(6);
  for (const auto [rows, depth] : std::vector<std::array<std::int64_t, 2>>{
           {29, 1}, {29, 75}, {30, 76}, {29, 803}, {200, 1030}, {197, 9}}) {
    // Sums of these are exact, so their order makes no difference.
    const Tensors inputs{random.integers({rows, depth}, -8, 9).to(gc::f32),
                         random.integers({depth, 83}, -8, 9).to(gc::f32)};
    for (const int layout : {0, 1, 2, 3}) {
      const Tensors given{layout % 2 == 1 ? inputs[0].transpose().clone() : inputs[0],
                          layout / 2 == 1 ? inputs[1].transpose().clone() : inputs[1]};
      const Body body = [&](const Values& x) {
        const gc::Value a = gc::cast(x[0], gc::bf16);
        const gc::Value b = gc::cast(x[1], gc::bf16);
        return gc::matmul(layout % 2 == 1 ? gc::transpose(a) : a,
                          layout / 2 == 1 ? gc::transpose(b) : b);
      };
      const gc::Tensor expected = evaluate(given, body, {.device = gc::Device("reference")});
      for (const std::string& isa : gc::instruction_sets()) {
        CHECK(distance(evaluate(given, body, {.instruction_set = isa}), expected) == 0);
        CHECK(
            distance(evaluate(given, body, without("bfloat16_products", {.instruction_set = isa})),
                     expected) == 0);
      }
    }
  }
}

TEST_CASE("paired ops round as single ones do") {
  gc::Random random(4);
  const Tensors inputs{random.normal({9, 75}), random.normal({75}), random.normal({9, 1})};
  using Binary = gc::Value (*)(const gc::Operand&, const gc::Operand&);
  const std::array<Binary, 3> ops{gc::operator+, gc::operator-, gc::operator* };
  for (const Binary inner : ops) {
    for (const Binary outer : ops) {
      const Body body = [&](const Values& x) {
        const gc::Value y = outer(x[1], inner(outer(inner(x[0], x[1]), x[2]), x[0]));
        return gc::relu(gc::where(x[0] <= x[1], -(y * x[2]), y) + 0.5);
      };
      CHECK(same_bits(evaluate(inputs, body), evaluate(inputs, body, without("paired_ops"))));
      check_path("paired_ops", inputs, body);
    }
  }
}

TEST_CASE("short rows are joined without a change in any bit") {
  gc::Random random(7);
  for (const std::int64_t columns : {3, 16, 32, 45, 100}) {
    const Tensors inputs{random.normal({700 + columns, columns}), random.normal({columns}),
                         random.normal({columns})};
    const Body body = [](const Values& x) {
      return gc::relu((x[0] - x[1]) * x[2] + x[1]) * (1 - x[0] * x[0]);
    };
    const gc::Tensor expected = evaluate(inputs, body, {.device = gc::Device("reference")});
    for (const std::string& isa : gc::instruction_sets())
      CHECK(same_bits(evaluate(inputs, body, {.instruction_set = isa}), expected));
  }
}

TEST_CASE("subnormals are flushed in products alone, and the thread's state is restored") {
  const volatile float small = 1e-20F;
  const Tensors inputs{gc::full({1, 1}, small)};
  const Body square = [](const Values& x) { return gc::matmul(x[0], x[0]); };
  CHECK(evaluate(inputs, square).item() == 0);
  CHECK(std::fpclassify(small * small) == FP_SUBNORMAL);
  CHECK(evaluate(inputs, square, without("flush_subnormals")).item() == small * small);
  CHECK(evaluate(inputs, [&](const Values& x) { return square(x) + x[0] * x[0]; }).item() ==
        small * small);
}

TEST_CASE("moments keep their digits far from zero") {
  const Tensors inputs{
      evaluate({gc::Random(5).normal({3, 1111, 21})}, [](const Values& x) { return x[0] + 100; })};
  const Body variance = [](const Values& x) { return gc::apply("moments", x)[1]; };
  CHECK(distance(evaluate(inputs, variance),
                 evaluate({inputs[0].to(gc::f64)}, variance).to(gc::f32)) < 5e-6);
}

TEST_CASE("an unknown fast path is refused, with the nearest name") {
  check_error([] { gc::Function(gc::Program(), {.without = {"winograt"}}); },
              {"no fast path named winograt", "winograd"});
}
