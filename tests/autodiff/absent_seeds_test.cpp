// An output with no seed contributes nothing to the gradients, even where its derivative is
// infinite.
#include <cmath>

#include "support/random_programs.hpp"
#include "support/support.hpp"

namespace {

using gc::Scanned;
using gc::Value;
using Pair = std::function<Values(const Value&)>;

gc::Program with_outputs(const Pair& body, std::size_t count) {
  gc::Program program;
  const Values outputs = body(program.input("x", gc::f32, {"n"}));
  for (std::size_t i = 0; i < count; ++i) program.output("y" + std::to_string(i), outputs[i]);
  return program;
}

/// The second value of `body` has an infinite derivative at x. Checks the gradient of the first
/// when the second is an output with no seed, and when it is no output at all.
void check_first_alone(const Pair& body, const gc::Tensor& x, const Numbers& expected) {
  const std::vector<gc::Options> settings{{},
                                          {.device = gc::Device("reference"),
                                           .save_policy = gc::SavePolicy::all,
                                           .passes = gc::Passes::none()},
                                          {.device = {}, .checked = gc::CheckedMode{}}};
  for (const gc::Options& options : settings) {
    for (const std::size_t outputs : {2, 1}) {
      CAPTURE(outputs);
      auto [results, tape] = gc::Function(with_outputs(body, outputs), options).forward({x});
      CHECK(Numbers(tape.backward({gc::ones(results[0].sizes())})["x"]) == expected);
    }
  }
}

Values doubled_and_root(const Value& x) { return {x + x, gc::sqrt(x)}; }

}  // namespace

TEST_CASE("one tape takes different sets of seeds") {
  const gc::Function f(with_outputs(doubled_and_root, 2));
  const gc::Tensor ones = gc::ones({2});
  for (int call = 0; call < 3; ++call) {
    gc::Tape tape = f.forward({floats({0, 4})}).tape;
    CHECK(Numbers(tape.backward({{"y0", ones}}, gc::Retain::yes)["x"]) == Numbers{2, 2});
    CHECK(Numbers(tape.backward({ones, ones}, gc::Retain::yes)["x"]) == Numbers{INFINITY, 2.25});
    CHECK(Numbers(tape.backward({{"y1", ones}}, gc::Retain::yes)["x"]) == Numbers{INFINITY, 0.25});
    CHECK(Numbers(tape.backward({gc::Tensor()}, gc::Retain::yes)["x"]) == Numbers{0, 0});
    CHECK(Numbers(tape.backward({ones})["x"]) == Numbers{2, 2});
    CHECK_FALSE(tape.is_live());
  }
  CHECK(f.statistics().plans == 3);
  CHECK(f.statistics().scopes_leased == 0);
}

TEST_CASE("a tape with some seeds outlives its plan, and still notices a write") {
  const auto body = [](const Value& x) { return Values{x * x, gc::sqrt(x)}; };
  const gc::Function f(with_outputs(body, 2), {.max_plans = 1});
  gc::Tensor x = floats({0, 3});
  gc::Tape tape = f.forward({x}).tape;
  f.forward({floats({1})}).tape.backward({floats({1})});
  CHECK(Numbers(tape.backward({gc::ones({2})}, gc::Retain::yes)["x"]) == Numbers{0, 6});
  x.copy_from(gc::ones({2}));
  check_error([&] { tape.backward({gc::ones({2})}); }, {"x f32[2] was written"});
}

TEST_CASE("with finite derivatives, an absent seed is as good as zeros") {
  for (std::uint64_t seed = 1; seed <= 25; ++seed) {
    CAPTURE(seed);
    const RandomProgram random = random_program(seed);
    auto [outputs, tape] = gc::Function(random.program).forward(random.inputs);
    for (std::size_t absent = 0; absent < outputs.size(); ++absent) {
      Tensors seeds(outputs.begin(), outputs.end());
      seeds[absent] = gc::zeros(outputs[absent].sizes());
      const gc::Results expected = tape.backward(seeds, gc::Retain::yes);
      seeds[absent] = {};
      const gc::Results found = tape.backward(seeds, gc::Retain::yes);
      for (std::size_t i = 0; i < found.size(); ++i) {
        REQUIRE(found[i].defined() == expected[i].defined());
        if (found[i].defined()) CHECK(distance(found[i], expected[i]) < 1e-5);
      }
    }
  }
}

TEST_CASE("the outputs of a branch") {
  SUBCASE("computed inside") {
    check_first_alone(
        [](const Value& x) {
          return gc::cond(
              gc::sum(x) > 0, [&] { return doubled_and_root(x); }, [&] { return Values{x, x}; });
        },
        floats({0, 1}), {2, 2});
  }
  SUBCASE("passed through nested branches") {
    check_first_alone(
        [](const Value& x) {
          const Value root = gc::sqrt(x);
          const auto branch = [&] { return Values{x * 3, root * 2}; };
          return gc::cond(
              gc::sum(x) > 0, [&] { return gc::cond(gc::sum(x) > 5, branch, branch); }, branch);
        },
        floats({0, 1}), {3, 3});
  }
}

TEST_CASE("the carries of a loop") {
  SUBCASE("scan") {
    check_first_alone(
        [](const Value& x) {
          const auto body = [](const Values& carry, const Values& items) {
            return Scanned{{carry[0] + 2 * items[0], carry[1] + gc::sqrt(items[0])}};
          };
          return gc::scan({x[0], gc::sqrt(x[0])}, {x}, body).carry;
        },
        floats({0, 1}), {3, 2});
  }
  SUBCASE("while") {
    check_first_alone(
        [](const Value& x) {
          return gc::while_loop(
              {x, x}, [](const Values& carry) { return gc::sum(carry[0]) < 10; },
              [](const Values& carry) { return Values{carry[0] * carry[0], gc::sqrt(carry[1])}; });
        },
        floats({0, 2}), {0, 32});
  }
  SUBCASE("through a branch in the body") {
    check_first_alone(
        [](const Value& x) {
          const Value root = gc::sqrt(x);
          const auto body = [&](const Values& carry, const Values& items) {
            const auto branch = [&] { return Values{carry[0] * 2, gc::sqrt(carry[1]) + root}; };
            return Scanned{gc::cond(items[0] > 0, branch, branch)};
          };
          return gc::scan({x, x}, {x}, body).carry;
        },
        floats({0, 1}), {4, 4});
  }
  SUBCASE("a carry that only its last iteration computes in vain") {
    // The outputs are x0 and sqrt(x0), and the last carry is sqrt(sqrt(x0) * x1).
    check_first_alone(
        [](const Value& x) {
          const auto body = [](const Values& carry, const Values& items) {
            return Scanned{{gc::sqrt(carry[0] * items[0])}, {carry[0]}};
          };
          const Scanned all = gc::scan({gc::ones_like(x[0])}, {x}, body);
          return Values{all.outputs[0], all.carry[0]};
        },
        floats({4, 0}), {0.25, 0});
  }
  SUBCASE("a while whose second carry feeds the first") {
    // The second carry goes 4, 1, 0, and the first adds up 4 and sqrt(4 - 3).
    check_first_alone(
        [](const Value& x) {
          return gc::while_loop(
              {gc::zeros_like(x), x, gc::ones_like(x) * 3},
              [](const Values& carry) { return gc::sum(carry[1]) > 0; },
              [](const Values& carry) {
                return Values{carry[0] + carry[1], gc::sqrt(carry[1] - carry[2]), carry[2] - 2};
              });
        },
        floats({4}), {1.5});
  }
}

TEST_CASE("the outputs of a piece with a gradient of the user's") {
  SUBCASE("one rule for both") {
    check_first_alone(
        [](const Value& x) {
          return gc::with_gradient(
              {x}, [](const Values& in) { return doubled_and_root(in[0]); },
              [](const gc::GradientCall& call) {
                return Values{2 * call.seeds[0] + 0.5 * call.seeds[1] / call.outputs[1]};
              });
        },
        floats({0, 1}), {2, 2});
  }
  SUBCASE("a hook") {
    check_first_alone(
        [](const Value& x) {
          return gc::with_hooks(
              {x}, [](const Values& in) { return doubled_and_root(in[0]); },
              {.before = [](const Values& seeds) { return Values{seeds[0] * 2, seeds[1] * 2}; }});
        },
        floats({0, 1}), {4, 4});
  }
  SUBCASE("a hook that is not linear sees zeros") {
    check_first_alone(
        [](const Value& x) {
          const auto mix = [](const Values& seeds) {
            return Values{seeds[0] * (2 + gc::exp(seeds[1])), seeds[1]};
          };
          return gc::with_hooks({x}, [](const Values& in) { return doubled_and_root(in[0]); },
                                {.before = mix});
        },
        floats({0, 1}), {6, 6});
  }
}
