// trace, compile, grad and value_and_grad.
#include <cmath>
#include <thread>

#include "support/support.hpp"

namespace {

namespace nn = gc::nn;
using gc::Value;

Value power(const Value& x, int times) {
  Value y = x;
  for (int i = 1; i < times; ++i) y *= x;
  return y;
}

}  // namespace

TEST_CASE("trace declares inputs, passes other arguments on, and unrolls host loops") {
  const gc::Program program = gc::trace(power, gc::Input{"base", gc::f32, {"n"}}, 4);
  CHECK(ops_of(program) == Names{"mul", "mul", "mul"});
  CHECK(names_of(program.inputs()) == Names{"base"});
  CHECK(Numbers(gc::Function(program).run({floats({2, 3})})["y"]) == Numbers{16, 81});
}

TEST_CASE("the outputs of a trace are named by their keys, their own names or their places") {
  const gc::Type type{gc::f32, {}};
  const auto outputs = [&](const auto& f) {
    return names_of(gc::trace(f, type, floats({1})).outputs());
  };
  CHECK(outputs([](const Value& a, const Value& b) { return (a + b).named("loss"); }) ==
        Names{"loss"});
  CHECK(outputs([](const Value& a, const Value&) { return a; }) == Names{"y"});
  CHECK(outputs([](const Value& a, const Value& b) { return std::pair(a, Values{b, b}); }) ==
        Names{"y.0", "y.1.0", "y.1.1"});
  CHECK(outputs([](const Value& a, const Value& b) {
          return std::map<std::string, Value>{{"p", a}, {"q", a * b}};
        }) == Names{"p", "q"});
}

TEST_CASE("grad and value_and_grad take tensors or values, and compose") {
  CHECK(gc::grad(power)(gc::scalar(2.0), 3).item() == 12);
  CHECK(gc::grad(gc::grad(power))(gc::scalar(1.0), 5).item() == 20);
  const auto [value, slope] = gc::value_and_grad([](const Value& x, const Value& y) {
    return gc::sum(x * x * y);
  })(floats({1, 2}), floats({3}));
  CHECK(value.item() == 15);
  CHECK(Numbers(slope) == Numbers{6, 12});
  const Tensors both = gc::grad([](const Values& x) { return x[0] * x[1]; })(
      Tensors{floats({2}), floats({5}), floats({7})});
  CHECK(Numbers(both[0]) == Numbers{5});
  CHECK(Numbers(both[2]) == Numbers{0});
}

TEST_CASE("an inner grad is for its argument alone, even a constant or a captured one") {
  const auto outer = [](const Value& x) {
    return x * gc::grad([&](const Value& y) { return x + y; })(x);
  };
  CHECK(gc::grad(outer)(gc::scalar(3.0)).item() == 1);
  CHECK(gc::compile([] { return gc::grad(power)(gc::constant(gc::scalar(3.0)), 2); })().item() ==
        6);
}

TEST_CASE("grad of a module gives a map of its trained parameters") {
  nn::Linear layer(2, 1);
  const auto slopes = gc::grad([](nn::Linear& model, const Value& x) { return model(x); });
  const auto found = slopes(layer, floats({3, 4}));
  CHECK(Numbers(found.at("weight")) == Numbers{3, 4});
  CHECK(Numbers(found.at("bias")) == Numbers{1});
  layer.bias.freeze();
  CHECK_FALSE(slopes(layer, floats({3, 4})).contains("bias"));
}

TEST_CASE("a compiled function traces once for each signature, within a bound") {
  int traces = 0;
  const auto f = gc::compile([&](const Value& x, int times) { return ++traces, power(x, times); },
                             {.max_plans = 3});
  for (int round = 0; round < 2; ++round) {
    CHECK(Numbers(f(floats({2}), 2)) == Numbers{4});
    CHECK(Numbers(f(floats({2}), 3)) == Numbers{8});
    CHECK(Numbers(f(ints({2, 3}), 2)) == Numbers{4, 9});
  }
  CHECK(traces == 3);
  for (int times = 4; times < 9; ++times) f(floats({1}), times);
  CHECK(f.statistics().plans == 3);
  CHECK(Numbers(f.forward(floats({3}), 2).tape.backward()["x0"]) == Numbers{6});
  check_error([&] { f(gc::Tensor(), 2); }, {"undefined tensor"});
}

TEST_CASE("traces of different sizes do not repeat each other's random numbers") {
  const auto noise = gc::compile([](const Value& x) { return gc::uniform_like(x)[0]; });
  CHECK(noise(gc::ones({2})).item() != noise(gc::ones({3})).item());
}

TEST_CASE("many threads may call one compiled module") {
  nn::Linear layer(nn::lazy, 2);
  const auto f = gc::compile(layer);
  Tensors results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (gc::Tensor& result : results) threads.emplace_back([&] { result = f(floats({1, 2, 3})); });
  }
  for (const gc::Tensor& result : results) CHECK(same_bits(result, results[0]));
}

TEST_CASE("grad of a module counts only the ops of its own function") {
  nn::Linear layer(1, 1, {.bias = false});
  const auto slopes = gc::grad(
      [](nn::Linear& model, const Value& x, const Value& target) { return model(x) - target; });
  CHECK(gc::compile([&](const Value& x) { return slopes(layer, x, layer(x)); })(floats({3}))
            .at("weight")
            .item() == 3);
}

TEST_CASE("the traces of one compiled function take turns to update a module") {
  nn::BatchNorm norm(1);
  const auto f = gc::compile(norm);
  const auto calls = [&](std::int64_t batch) {
    for (int i = 0; i < 500; ++i) f(gc::ones({batch, 1}));
  };
  std::thread other(calls, 2);
  calls(3);
  other.join();
  CHECK(norm.num_batches_tracked.tensor().item() == 1000);
}

TEST_CASE("a gradient rule may make values of its own") {
  const auto rule = [](const gc::GradientCall& call) {
    return Values{call.seeds[0] * gc::arange(2)};
  };
  const auto f = [&](const Value& x) {
    return gc::with_gradient({x}, [](const Values& in) { return in; }, rule)[0];
  };
  CHECK(Numbers(gc::grad(f)(floats({5, 5}))) == Numbers{0, 1});
}
