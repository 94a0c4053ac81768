// cond, while_loop and scan.
#include <cmath>

#include <algorithm>
#include "support/support.hpp"

namespace {

namespace nn = gc::nn;
using gc::Scanned;
using gc::Value;

Value branchy(const Value& x) {
  return gc::cond(x > 0, [&] { return gc::log(x); }, [&] { return 2 * x; });
}

/// Multiplies by w until it reaches 100.
Value grow(const Value& x, const Value& w, const gc::WhileOptions& options = {}) {
  return gc::while_loop(
      {x}, [](const Values& carry) { return carry[0] < 100; },
      [&](const Values& carry) { return Values{carry[0] * w}; }, options)[0];
}

/// A scan whose iterations each have a while, a branch, dropout and a layer.
Value nest(nn::Linear& layer, const Value& xs, const Value& w) {
  const auto turn = [&](const Values& carry, const Values& items) {
    const Value h = gc::tanh(layer(carry[0]) + gc::dropout(items[0], 0.25));
    const auto is_large = [](const Values& inner) { return gc::norm(inner[0]) > 0.4; };
    const Value small = gc::while_loop(
        {h}, is_large, [&](const Values& inner) { return Values{gc::sin(inner[0]) * w}; })[0];
    const Value next = gc::cond(
        gc::sum(small) > 0, [&] { return small * h; }, [&] { return gc::dropout(small, 0.5) - w; });
    return Scanned{{next}, {gc::sum(next * items[0])}};
  };
  const Scanned scanned = gc::scan({gc::sum(xs, {0})}, {xs}, turn);
  return scanned.outputs[0] * gc::sum(scanned.carry[0]);
}

gc::Program nested_program() {
  nn::seed(1);
  nn::Linear layer(3, 3);
  layer.to(gc::f64);
  return gc::trace(nest, layer, gc::Type{gc::f64, {"time", "batch", 3}}, gc::Type{gc::f64, {}});
}

Tensors nested_inputs() { return {gc::Random(2).normal({5, 2, 3}, 1, gc::f64), gc::scalar(0.7)}; }

/// Runs the two halves of a split as programs of their own, with seeds of ones.
gc::Results through_halves(const gc::Split& halves, const Tensors& inputs) {
  const gc::Results saved = gc::Function(halves.forward, {.seed = 0}).run(inputs);
  std::map<std::string, gc::Tensor> known;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    known[halves.forward.inputs()[i].name()] = inputs[i];
  for (const std::string& name : saved.names()) known[name] = saved[name];
  known["y.seed"] = gc::ones(saved["y"].sizes(), saved["y"].dtype());
  Tensors crossing;
  for (const Value& input : halves.backward.inputs()) crossing.push_back(known.at(input.name()));
  return gc::Function(halves.backward).run(crossing);
}

}  // namespace

TEST_CASE("cond runs and differentiates one branch only") {
  const auto f = gc::value_and_grad(branchy);
  const auto [value, slope] = f(gc::scalar(0.0F));
  CHECK(value.item() == 0);
  CHECK(slope.item() == 2);  // where() would give NaN
  CHECK(std::get<1>(f(gc::scalar(4.0F))).item() == 0.25);
  CHECK(gc::grad(gc::grad(branchy))(gc::scalar(2.0)).item() == -0.25);
  const auto guarded = gc::compile([](const Value& table, const Value& i) {
    return gc::cond(i < 2, [&] { return table[i]; }, [&] { return table[0]; });
  });
  CHECK(guarded(floats({7, 8}), gc::scalar(5)).item() == 7);
}

TEST_CASE("a cond on a constant is only its branch") {
  const auto f = [](const Value& x) {
    return gc::cond(gc::size(x) > 1, [&] { return gc::sin(x); }, [&] { return gc::sum(x); });
  };
  const gc::Program program = gc::trace(f, floats({1, 2}));
  CHECK(count_ops(program, "cond") + count_ops(program, "sum") == 0);
}

TEST_CASE("a while takes as many iterations as its data need, or none, or its limit") {
  const auto slopes = [](std::optional<std::int64_t> limit, double x) {
    const auto [value, found] = gc::value_and_grad([=](const Values& in) {
      return grow(in[0], in[1], {limit});
    })(Tensors{gc::scalar(x), gc::scalar(3.0)});
    return Numbers{value.item(), found[0].item(), found[1].item()};
  };
  CHECK(slopes({}, 2) == Numbers{162, 81, 216});
  CHECK(slopes({}, 50) == Numbers{150, 3, 50});
  CHECK(slopes({}, 200) == Numbers{200, 1, 0});
  CHECK(slopes(2, 0) == Numbers{0, 9, 0});
  CHECK(slopes(0, 2) == Numbers{2, 1, 0});
}

TEST_CASE("a carry that only the condition reads cannot spoil the gradient") {
  const auto root = [](const Value& a) {
    const auto newton = [&](const Values& carry) {
      const Value next = (carry[0] + a / carry[0]) / 2;
      return Values{next, gc::sqrt(gc::abs(next - carry[0]))};  // its derivative ends as infinite
    };
    return gc::while_loop({a, a}, [](const Values& carry) { return carry[1] > 0; }, newton,
                          {.limit = 99})[0];
  };
  CHECK(gc::grad(root)(gc::scalar(4.0)).item() == doctest::Approx(0.25));
}

TEST_CASE("the scope keeps the stack of a while, and only a longer loop makes it grow") {
  const gc::Function f(gc::trace([](const Value& x, const Value& w) { return grow(x, w); },
                                 gc::scalar(0.0), gc::scalar(0.0)));
  const auto bytes_after = [&](double w) {
    f.forward({gc::scalar(1.0), gc::scalar(w)}).tape.backward();
    return f.statistics().scope_bytes;
  };
  const std::size_t small = bytes_after(2);
  const std::size_t large = bytes_after(1.001);
  CHECK(large > small + 4000 * sizeof(double));
  CHECK(bytes_after(2) == large);
  CHECK(bytes_after(1.001) == large);
  CHECK(f.statistics().scopes_created == 1);

  auto first = f.forward({gc::scalar(1.0), gc::scalar(2.0)});
  auto second = f.forward({gc::scalar(1.0), gc::scalar(10.0)});
  for (const gc::Retain retain : {gc::Retain::yes, gc::Retain::no}) {
    CHECK(first.tape.backward(gc::Arguments::ones(), retain)["x1"].item() == 7 * 64);
    CHECK(second.tape.backward(gc::Arguments::ones(), retain)["x1"].item() == 20);
  }
}

TEST_CASE("a second derivative of a while is refused, never silently zero") {
  const auto f = [](const Value& x) {
    return gc::while_loop(
        {x}, [](const Values& carry) { return carry[0] < 9; },
        [](const Values& carry) { return Values{carry[0] * carry[0]}; })[0];
  };
  check_error([&] { gc::grad(gc::grad(f))(gc::scalar(2.0)); }, {"first derivatives only", "scan"});
}

TEST_CASE("scan stacks its outputs, in either direction, for any length") {
  for (const bool reverse : {false, true}) {
    const auto f = [=](const Value& xs) {
      const auto turn = [](const Values& carry, const Values& items) {
        return Scanned{{carry[0] * 10 + items[0]}, {carry[0]}};
      };
      const Scanned scanned = gc::scan({gc::filled({}, 0)}, {xs}, turn, {.reverse = reverse});
      return gc::concat({scanned.outputs[0], scanned.carry[0][gc::new_axis]}, 0);
    };
    const gc::Function function(gc::trace(f, gc::Type{gc::f32, {"n"}}));
    CHECK(Numbers(function.run({floats({1, 2, 3})})[0]) ==
          (reverse ? Numbers{32, 3, 0, 321} : Numbers{0, 1, 12, 123}));
    CHECK(Numbers(function.run({gc::zeros({0})})[0]) == Numbers{0});
  }
  const auto swaps = [](const Value& a, const Value& b) {
    return gc::scan({a, b}, {},
                    [](const Values& carry, const Values&) {
                      return Scanned{{carry[1], carry[0] + carry[1]}};
                    },
                    {.length = 10})
        .carry[0];
  };
  const auto [fibonacci, slope] = gc::value_and_grad(swaps)(gc::scalar(0.0), gc::scalar(1.0));
  CHECK(fibonacci.item() == 55);
  CHECK(slope.item() == 34);
}

TEST_CASE("each turn draws new random numbers, and backward sees the same ones") {
  const auto f = gc::compile([](const Value& xs) {
    return gc::scan({}, {xs},
                    [](const Values&, const Values& items) {
                      return Scanned{{}, {gc::dropout(items[0], 0.5)}};
                    })
        .outputs[0];
  });
  auto [outputs, tape] = f.forward(gc::ones({2, 64}));
  CHECK(same_bits(tape.backward()[0], outputs[0]));
  CHECK_FALSE(same_bits(outputs[0].slice(0, 0, 1), outputs[0].slice(0, 1, 2)));
  CHECK(same_bits(f.function(gc::ones({2, 64})).eval({gc::ones({2, 64})})[0], gc::ones({2, 64})));
}

TEST_CASE("nested blocks with captures and parameters match finite differences") {
  const gc::GradcheckReport report = gc::gradcheck(nested_program(), nested_inputs());
  CHECK_MESSAGE(report.passed, report.message);
}

TEST_CASE("nested blocks give the same gradients however they are split, run or stored") {
  const gc::Program program = nested_program();
  const gc::Results expected =
      gc::Function(program, {.seed = 0}).forward(nested_inputs()).tape.backward();
  const auto check = [&](const gc::Results& found) {
    REQUIRE(found.size() == expected.size());
    for (std::size_t i = 0; i < found.size(); ++i) CHECK(distance(found[i], expected[i]) < 1e-12);
  };
  const TemporaryFolder folder;
  gc::save(gc::append_backward(program), folder / "joint.json");
  for (const gc::SavePolicy policy : {gc::SavePolicy::all, gc::SavePolicy::min_cut}) {
    check(gc::Function(program, {.save_policy = policy, .seed = 0, .passes = gc::Passes::none()})
              .forward(nested_inputs())
              .tape.backward());
    check(through_halves(gc::split(gc::load(folder / "joint.json"), policy), nested_inputs()));
  }
  const gc::Function checked(
      program, {.device = gc::Device("reference"), .seed = 0, .checked = gc::CheckedMode{}});
  check(checked.forward(nested_inputs()).tape.backward());
  CHECK(std::ranges::count(checked.check_log().ops, "tanh") == 5);
}

TEST_CASE("backward receives exactly what its blocks use, and no stack leaves its scope") {
  const auto f = [](const Value& x, const Value& w, const Value& offset) {
    const auto turn = [&](const Values& carry, const Values&) {
      return Scanned{{carry[0] * w + offset}};
    };
    return grow(gc::scan({x}, {}, turn, {.length = 2}).carry[0], w);
  };
  const Tensors inputs{gc::scalar(1.0), gc::scalar(2.0), gc::scalar(3.0)};
  const gc::Split halves = gc::split(
      gc::append_backward(gc::trace(f, inputs[0], inputs[1], inputs[2])), gc::SavePolicy::all);
  CHECK(halves.crossing.inputs == Names{"x1"});
  CHECK(count_ops(halves.backward, "while") == 1);
  CHECK(count_ops(halves.backward, "scan") == 1);
  CHECK(through_halves(halves, inputs)["x2.grad"].item() == 3 * 8);
}

TEST_CASE("a loop that trains saves nothing in eval") {
  nn::GRU gru(4, 32);
  const gc::Tensor x = gc::ones({8, 50, 4});
  const gc::Program model = gc::trace([&](const Value& input) { return gc::sum(gru(input)); }, x);
  const gc::Function step(gc::training_step(model, gc::SGD{}));
  CHECK(step.plan(gc::CallKind::eval, {x}).arena_bytes() ==
        gc::Function(model).plan(gc::CallKind::eval, {x}).arena_bytes());
  CHECK(same_bits(step.eval({x})[0], gc::Function(model).eval({x})[0]));
  const gc::Function narrow(gc::autocast(model));
  CHECK(contains(to_string(narrow.program()), "bf16[8,32]"));
  CHECK(distance(narrow.eval({x})[0], step.eval({x})[0]) < 0.05);
}

TEST_CASE("misuse of a block is a clear error, and leaves the program usable") {
  gc::Program program;
  const Value x = program.input("x", gc::f32, {2, 2});
  Value truth = gc::sum(x) > 0;
  const auto same = [&] { return x + 1; };
  const auto always = [&](const Values&) { return truth; };
  check_error([&] { gc::cond(x > 0, same, same); }, {"cond at control_test.cpp", "one boolean"});
  check_error([&] { gc::cond(truth, same, [&] { return x[0]; }); }, {"f32[2,2] and f32[2]"});
  check_error(
      [&] { gc::while_loop({x}, always, [](const Values& carry) { return Values{carry[0][0]}; }); },
      {"x f32[2,2]", "the type must stay"});
  check_error([&] { gc::while_loop({x}, always, [](const Values&) { return Values{}; }); },
              {"carries 1 value"});
  const auto pass = [](const Values&, const Values& items) { return Scanned{{}, items}; };
  check_error([&] { gc::scan({}, {x, gc::concat({x, x}, 0)}, pass); }, {"2 iterations", "4 items"});
  Value leaked;
  gc::cond(truth, [&] { return leaked = x * x; }, same);
  check_error([&] { leaked + 1; }, {"must be returned"});
  nn::BatchNorm norm(2);
  check_error([&] { gc::cond(truth, [&] { return norm(x); }, same); },
              {"is updated inside a block"});
  program.output("y", gc::cond(truth, same, same));
  CHECK(Numbers(gc::Function(program).run({gc::zeros({2, 2})})[0]) == Numbers{1, 1, 1, 1});
}

TEST_CASE("an update in a branch is refused even if its value comes from outside") {
  gc::Program program;
  const Value best = program.buffer("best", gc::scalar(1.0F));
  Value loss = program.input("loss", gc::f32, {});
  check_error(
      [&] {
        gc::cond(
            loss < best, [&] { return program.update(best, loss), loss; }, [&] { return loss; });
      },
      {"best is updated inside a block"});
}
