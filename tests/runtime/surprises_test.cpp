// Calls whose obvious meaning must be their meaning, or an error.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <set>

#include "support/support.hpp"

namespace {

namespace nn = gc::nn;
using gc::Value;

gc::Type pair_type() { return {gc::f32, {2}}; }

/// The module paths of a program's ops, with those in its blocks.
std::multiset<std::string> paths_of(const gc::Program& program) {
  std::multiset<std::string> paths;
  for (const gc::Op& op : program.ops()) {
    paths.insert(op.name + " " + op.module);
    for (const auto& entry : op.attributes) {
      if (const auto* block = std::get_if<gc::Block>(&entry.second)) paths.merge(paths_of(**block));
    }
  }
  return paths;
}

nn::Sequential small_net() { return nn::Sequential{nn::Linear(2, 2), nn::Tanh()}; }

/// A function of `x`, and the same on the position and the number of one element.
struct Formula {
  const char* name;
  std::function<Value(const Value& x)> build;
  std::function<double(double i, double x)> exact;
};

const std::vector<double> samples{-1.3, 0.7, 0.2, 2.9};

gc::Tensor exactly(const Formula& formula) {
  std::vector<double> results;
  results.reserve(samples.size());
  for (const double x : samples)
    results.push_back(formula.exact(static_cast<double>(results.size()), x));
  return gc::tensor(results);
}

Value places(const Value& x) { return gc::arange(x.dim(0)); }

/// Their floats come from numbers, integers and booleans alone.
std::vector<Formula> scalar_formulas() {
  using X = const Value&;
  return {
      {"where", [](X x) { return gc::where(x > 0, 0.1, 0.2); },
       [](double, double x) { return x > 0 ? 0.1 : 0.2; }},
      {"arange", [](X x) { return places(x) * 0.1; }, [](double i, double) { return i * 0.1; }},
      {"root", [](X x) { return places(x) + gc::sqrt(2.0); },
       [](double i, double) { return i + std::numbers::sqrt2; }},
      {"root of a dim", [](X x) { return places(x) / gc::sqrt(x.dim(0) + 1); },
       [](double i, double) { return i / std::sqrt(5); }},
      {"integer division", [](X x) { return places(x) / 3; },
       [](double i, double) { return i / 3; }},
      {"mask", [](X x) { return (x > 0) * 0.3; }, [](double, double x) { return x > 0 ? 0.3 : 0; }},
      {"frequencies", [](X x) { return gc::sin(gc::exp(places(x) * -gc::log(1e4) / 7)); },
       [](double i, double) { return std::sin(std::exp(i * -std::log(1e4) / 7)); }},
      {"power", [](X x) { return gc::pow(0.9, places(x)); },
       [](double i, double) { return std::pow(0.9, i); }},
      {"clamp", [](X x) { return gc::clamp(places(x), 0.1, 2.2); },
       [](double i, double) { return std::clamp(i, 0.1, 2.2); }},
      {"mean", [](X x) { return places(x) + gc::mean(places(x)[gc::Slice(1)] > 1); },
       [](double i, double) { return i + 2.0 / 3; }},
      {"variance", [](X x) { return places(x) * gc::variance(places(x)); },
       [](double i, double) { return i * 5 / 3; }},
      {"softmax", [](X x) { return gc::softmax(places(x)); },
       [](double i, double) { return std::exp(i) * (std::numbers::e - 1) / (std::exp(4) - 1); }},
      {"activation", [](X x) { return gc::silu(places(x) * 0.1); },
       [](double i, double) { return i * 0.1 / (1 + std::exp(i * -0.1)); }},
      {"views",
       [](X x) { return gc::concat({places(x) * 0.1, places(x) / 7}, 0)[gc::Slice(2, 6)]; },
       [](double i, double) { return i < 2 ? (i + 2) * 0.1 : (i - 2) / 7; }},
      {"pad", [](X x) { return gc::pad(places(x)[gc::Slice(1)] / 3, 0, 1, 0, {}, 0.7); },
       [](double i, double) { return i == 0 ? 0.7 : i / 3; }},
  };
}

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double mean_of(const std::function<double(double)>& term) {
  double total = 0;
  for (const double x : samples) total += term(x);
  return total / static_cast<double>(samples.size());
}

/// The composites that hold constants, on float operands.
std::vector<Formula> composite_formulas() {
  using X = const Value&;
  const auto none = gc::Reduction::none;
  const double mean = mean_of([](double x) { return x; });
  const double spread = mean_of([&](double x) { return (x - mean) * (x - mean); });
  const double squares = mean_of([](double x) { return x * x; });
  const double log_sum = std::log(4 * mean_of([](double x) { return std::exp(x); }));
  const auto row = [](X x) { return gc::reshape(x, {1, 1, 4}); };
  const auto standard = [=](double, double x) { return (x - mean) / std::sqrt(spread + 0.1); };
  const auto at = [](double i) {
    return i < 0 || i > 3 ? 0 : samples[static_cast<std::size_t>(i)];
  };
  return {
      {"gelu", [](X x) { return gc::gelu(x); }, [](double, double x) { return x * normal_cdf(x); }},
      {"gelu by tanh", [](X x) { return gc::gelu(x, gc::GeluForm::tanh); },
       [](double, double x) {
         const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
         return x * (1 + std::tanh(inner)) / 2;
       }},
      {"gelu's slope", [](X x) { return gc::gradient(gc::gelu(x), x); },
       [](double, double x) {
         return normal_cdf(x) + x * std::exp(x * x / -2) / std::sqrt(2 * std::numbers::pi);
       }},
      {"erf's slope", [](X x) { return gc::gradient(gc::erf(x), x); },
       [](double, double x) { return 2 * std::numbers::inv_sqrtpi * std::exp(-x * x); }},
      {"a power's slope", [](X x) { return gc::gradient(gc::pow(x + 2, 0.3), x); },
       [](double, double x) { return 0.3 * std::pow(x + 2, -0.7); }},
      {"an exponent's slope", [](X x) { return gc::gradient(gc::pow(0.3, x), x); },
       [](double, double x) { return std::pow(0.3, x) * std::log(0.3); }},
      {"a mean's slope", [](X x) { return gc::gradient(gc::mean(x[gc::Slice(1)]), x); },
       [](double i, double) { return i > 0 ? 1.0 / 3 : 0; }},
      {"selu", [](X x) { return gc::selu(x); },
       [](double, double x) {
         return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * std::expm1(x));
       }},
      {"leaky_relu", [](X x) { return gc::leaky_relu(x, 0.1); },
       [](double, double x) { return x > 0 ? x : 0.1 * x; }},
      {"hard_swish", [](X x) { return gc::hard_swish(x); },
       [](double, double x) { return x * (x + 3) / 6; }},
      {"mish", [](X x) { return gc::mish(x); },
       [](double, double x) { return x * std::tanh(std::log1p(std::exp(x))); }},
      {"filled", [](X x) { return x + gc::filled({4}, 0.1); },
       [](double, double x) { return x + 0.1; }},
      {"pad", [](X x) { return gc::pad(x, 0, 1, -1, {}, 0.1); },
       [=](double i, double) { return i == 0 ? 0.1 : at(i - 1); }},
      {"scatter", [](X x) { return gc::scatter(x, gc::arange(2), 0.1, 0, gc::Combine::add); },
       [](double i, double x) { return i < 2 ? x + 0.1 : x; }},
      {"layer_norm", [](X x) { return gc::layer_norm(x, {}, {}, {.epsilon = 0.1}); }, standard},
      {"group_norm", [=](X x) { return gc::group_norm(row(x), 1, {}, {}, 0.1); }, standard},
      {"batch_norm", [=](X x) { return gc::batch_norm(row(x), {}, {}, {}, {}, {.epsilon = 0.1}); },
       standard},
      {"rms_norm", [](X x) { return gc::rms_norm(x, {}, {.epsilon = 0.1}); },
       [=](double, double x) { return x / std::sqrt(squares + 0.1); }},
      {"variance", [](X x) { return x * gc::variance(x); },
       [=](double, double x) { return x * spread * 4 / 3; }},
      {"avg_pool", [=](X x) { return gc::avg_pool(row(x), {3}, {.stride = {1}, .padding = {1}}); },
       [=](double i, double x) { return (at(i - 1) + x + at(i + 1)) / 3; }},
      {"resize",
       [](X x) {
         return gc::resize(gc::reshape(x[gc::Slice(0, 2)], {1, 1, 2}), {4},
                           {gc::Interpolation::linear, true});
       },
       [=](double i, double) { return at(0) + (at(1) - at(0)) * i / 3; }},
      {"huber_loss", [=](X x) { return gc::huber_loss(x, 0.1, 0.3, none); },
       [](double, double x) {
         const double error = std::abs(x - 0.1);
         return error < 0.3 ? error * error / 2 : 0.3 * (error - 0.15);
       }},
      {"binary cross-entropy",
       [=](X x) { return gc::binary_cross_entropy_with_logits(x, 0.1, {.reduction = none}); },
       [](double, double x) { return std::log1p(std::exp(x)) - 0.1 * x; }},
      {"smoothed cross-entropy",
       [=](X x) {
         return gc::cross_entropy(gc::broadcast(x, {4, 4}), gc::arange(4),
                                  {.reduction = none, .smoothing = 0.1});
       },
       [=](double, double x) { return log_sum - 0.9 * x - 0.1 * mean; }},
      {"kl_div", [=](X x) { return gc::kl_div(x, (places(x) + 1) / 10, {.reduction = none}); },
       [](double i, double x) { return (i + 1) / 10 * (std::log((i + 1) / 10) - x); }},
      {"attention",
       [](X x) {
         const Value column = gc::reshape(x, {4, 1});
         const Value wide = gc::broadcast(column, {4, 3});
         return gc::attention(wide, wide, column);
       },
       [](double, double x) {
         const auto weight = [&](double key) { return std::exp(std::numbers::sqrt3 * x * key); };
         return mean_of([&](double key) { return weight(key) * key; }) / mean_of(weight);
       }},
      {"fake quantisation", [](X x) { return gc::dequantise(gc::quantise(x, gc::i8, 0.3), 0.3); },
       [](double, double x) { return std::round(x / 0.3) * 0.3; }},
  };
}

/// A few roundings of float64. One of float32 is ten million times as much.
constexpr double digits = 1e-14;

gc::Tensor result_of(const std::function<Value(const Value&)>& build, const gc::Dim& length,
                     gc::DType dtype = gc::f64) {
  const gc::Program program = gc::trace(build, gc::Type{dtype, {length}});
  return gc::Function(program).run({gc::tensor(samples).to(dtype)})[0].reshape({4});
}

}  // namespace

TEST_CASE("the names of modules do not depend on the order in which they are used") {
  nn::Sequential first = small_net();
  nn::ReLU activation;
  nn::Sequential second = small_net();
  nn::Sequential third = small_net();
  const std::vector<nn::Module*> nets{&first, &second, &third};
  std::vector<std::size_t> order{0, 1, 2};
  std::set<std::multiset<std::string>> paths;
  do {
    const auto all = [&](const Value& x) {
      Values results;
      for (const std::size_t i : order) {
        nn::Module& net = *nets[i];
        const Value looped =
            gc::cond(gc::sum(x) > 0, [&] { return net(x); }, [&] { return activation(x); });
        results.push_back(gc::gradient(net(looped), x));
      }
      return gc::stack(results);
    };
    const gc::Program program = gc::trace(all, pair_type());
    gc::verify(program);
    CHECK(program.state("0.weight").is_same(first.parameter("0.weight").tensor()));
    CHECK(program.state("module2.0.weight").is_same(second.parameter("0.weight").tensor()));
    CHECK(program.state("module3.0.bias").is_same(third.parameter("0.bias").tensor()));
    CHECK(paths_of(program).contains("tanh module3@1.1"));
    paths.insert(paths_of(program));
  } while (std::ranges::next_permutation(order).found);
  CHECK(paths.size() == 1);
}

TEST_CASE("freezing by name hits the same network whichever operand is evaluated first") {
  std::vector<nn::Linear> nets;
  for (int i = 0; i < 3; ++i) nets.emplace_back(2, 2);  // NOLINT: the moves must keep their rank
  gc::Program program = gc::trace(
      [&](const Value& x) {
        return gc::sum(gc::maximum(nets[2](x) + nets[1](x), -99) + nets[0](x));
      },
      pair_type());
  program.freeze("weight");
  const gc::Tensor frozen = nets[0].weight.tensor().clone();
  const gc::Tensor trained = nets[2].weight.tensor().clone();
  gc::Function(gc::training_step(program, gc::SGD{.rate = 1})).run({floats({1, 2})});
  CHECK(same_bits(nets[0].weight.tensor(), frozen));
  CHECK_FALSE(same_bits(nets[2].weight.tensor(), trained));
}

TEST_CASE("modules that are arguments of a trace are named by their positions") {
  nn::Linear captured(2, 2);
  nn::Linear older(2, 2);
  nn::Linear newer(2, 2);
  const auto f = [&](nn::Module& a, nn::Module& b, const Value& x) { return a(b(captured(x))); };
  const gc::Program program = gc::trace(f, newer, older, pair_type());
  CHECK(program.state("weight").is_same(newer.weight.tensor()));
  CHECK(program.state("module2.weight").is_same(older.weight.tensor()));
  CHECK(program.state("module3.weight").is_same(captured.weight.tensor()));
}

TEST_CASE("a shared module has the name of the tree that is used, whichever is called first") {
  const auto shared = std::make_shared<nn::Linear>(2, 2);
  nn::Sequential older{shared, nn::Linear(2, 2)};
  nn::Sequential newer{nn::Linear(2, 2), shared};
  for (const bool shared_first : {false, true}) {
    gc::Program program;
    const Value x = program.input("x", gc::f32, {2});
    program.output("y", shared_first ? newer((*shared)(x)) : (*shared)(newer(x)));
    CHECK(program.state("1.weight").is_same(shared->weight.tensor()));
    CHECK(program.state("0.weight").is_same(newer.parameter("0.weight").tensor()));
    program.output("z", older(x));
    CHECK(program.state("0.weight").is_same(shared->weight.tensor()));
    CHECK(program.state("module2.0.weight").is_same(newer.parameter("0.weight").tensor()));
  }
}

TEST_CASE("a module is renamed while it runs, if it calls an older one") {
  struct Caller : nn::Module {
    explicit Caller(nn::Module& called) : other(called) {}
    Value forward(Value x) override {
      const Value scaled = x * weight;
      return gc::exp(other(scaled));
    }
    nn::Module& other;
    nn::Parameter& weight = add_parameter("weight", gc::ones({2}));
  };
  nn::Linear older(2, 2);
  Caller caller(older);
  const gc::Program program =
      gc::trace([&](const Value& x) { return gc::sin(caller(x)); }, pair_type());
  CHECK(program.state("module2.weight").is_same(caller.weight.tensor()));
  for (const char* path : {"mul module2", "exp module2", "sin "})
    CHECK_MESSAGE(paths_of(program).contains(path), path);
}

TEST_CASE("floats made of numbers and integers have all their digits in a float64 program") {
  for (const Formula& formula : scalar_formulas()) {
    for (const gc::Dim& length : {gc::Dim(4), gc::Dim("n")}) {
      INFO(std::string(formula.name), " of length ", to_string(length));
      CHECK(distance(result_of(formula.build, length), exactly(formula)) < digits);
    }
  }
}

TEST_CASE("they have them too where they meet float64 in a program that also has float32") {
  for (const Formula& formula : scalar_formulas()) {
    for (const gc::Dim& length : {gc::Dim(4), gc::Dim("n")}) {
      INFO(std::string(formula.name), " of length ", to_string(length));
      const auto mixed = [&](const Value& x) {
        gc::current_program().parameter("narrow", gc::ones({1}));
        const Value made = formula.build(x);
        CHECK(made.dtype() == gc::f32);
        return gc::zeros_like(x) + made;
      };
      CHECK(distance(result_of(mixed, length), exactly(formula)) < digits);
    }
  }
}

TEST_CASE("composites and their gradients keep the digits of float64") {
  for (const Formula& formula : composite_formulas()) {
    INFO(std::string(formula.name));
    CHECK(distance(result_of(formula.build, 4), exactly(formula)) < digits);
  }
}

TEST_CASE("a float32 program has no float64 for the sake of its numbers") {
  for (const Formula& formula : scalar_formulas()) {
    INFO(std::string(formula.name));
    const auto f = [&](const Value& x) { return x * formula.build(x); };
    CHECK_FALSE(contains(to_string(gc::trace(f, gc::Type{gc::f32, {"n"}})), "f64"));
    CHECK(distance(result_of(formula.build, 4, gc::f32), exactly(formula).to(gc::f32)) < 1e-6);
  }
}

TEST_CASE("a dtype that was asked for is kept, and numbers widen nothing") {
  gc::Program program;
  const gc::ProgramScope scope(program);
  const Value x = program.input("x", gc::f64, {});
  const Value tenth = gc::sqrt(0.01);
  CHECK(tenth.dtype() == gc::f64);
  const Value narrow = program.parameter("narrow", gc::scalar(1.0F));
  CHECK((narrow * gc::exp(tenth + 1)).dtype() == gc::f32);
  CHECK((narrow * gc::cast(tenth, gc::f64)).dtype() == gc::f64);
  CHECK((narrow * gc::ones_like(x)).dtype() == gc::f64);
  program.output("cast", x * gc::cast(gc::sqrt(0.01), gc::f32));
  program.output("tensor", x * gc::constant(gc::scalar(0.1F)));
  for (const gc::Tensor& y : gc::Function(program).run({gc::scalar(1.0)}))
    CHECK(y.item() == static_cast<double>(0.1F));
}

TEST_CASE("a float that is computed again in float64 keeps its gradient, in and after a block") {
  gc::Program program;
  const gc::ProgramScope scope(program);
  const Value t = program.input("steps", gc::i64, {}) * 0.1;
  const Value x = program.input("x", gc::f64, {});
  const Value inner = gc::cond(x > 0, [&] { return x * t; }, [&] { return Value(x); });
  program.output("y", inner + x * (t * t));
  program.output("slope", gc::gradient(program.value("y"), t));
  const gc::Results results =
      gc::Function(program).run({gc::scalar<std::int64_t>(3), gc::scalar(2.0)});
  CHECK(distance(results["y"], gc::scalar(0.78)) < digits);
  CHECK(distance(results["slope"], gc::scalar(3.2F)) < 1e-6);
}

TEST_CASE("a derivative for a value that was made after the result is an error") {
  gc::Program program;
  const Value x = program.input("x", gc::f32, {2});
  const Value one = program.input("one", gc::f32, {});
  const Value u = gc::sin(x[0]) * x[1];
  const Names advice{"was made after", "surprises_test.cpp", "gradient(y, x)[0]"};
  check_error([&] { gc::gradient(u, x[0]); }, advice);
  check_error([&] { gc::gradient(u, 2 * x); }, advice);
  check_error([&] { gc::gradients(u, {x, gc::reshape(x, {2, 1})}); }, advice);
  check_error([&] { gc::vjp({u}, {x[0]}, {one}); }, advice);
  check_error([&] { gc::jvp({u}, {x[0]}, {one}); }, advice);
  check_error([&] { gc::hvp(u, {x[0]}, {one}); }, advice);
  check_error([&] { gc::jacobian(u, x[0]); }, advice);
}

TEST_CASE("so is one for an unused piece of what the result was computed from") {
  for (const gc::Dim& length : {gc::Dim(2), gc::Dim("n")}) {
    gc::Program program;
    const Value x = program.input("x", gc::f32, {length});
    const Value piece = x[0];  // as when the last argument of gradient(f(x), x[0]) comes first
    const Names advice{"is taken from x", "gradient(y, x)[0]"};
    check_error([&] { gc::gradient(gc::sum(x * x), piece); }, advice);
    check_error([&] { gc::gradient(gc::sin(x[0]), piece); }, advice);
  }
}

TEST_CASE("a derivative that is truly zero is no error") {
  for (const gc::Dim& length : {gc::Dim(2), gc::Dim("n")}) {
    gc::Program program;
    const Value x = program.input("x", gc::f32, {length});
    const Value t = x[0];
    const Value s = x[-1];
    program.output("unused", gc::gradient(gc::sin(s), t));
    const Value u = t * s;
    program.output("linear", gc::gradient(gc::gradient(u, t), t));
    program.output("late", gc::gradient(u, program.parameter("w", gc::scalar(1.0F))));
    program.output("ignored", gc::grad([&](const Value&) { return Value(u); })(t));
    for (const gc::Tensor& zero : gc::Function(program).run({floats({2, 3})}))
      CHECK(zero.item() == 0);
  }
}

TEST_CASE("setting a weight reaches a step that was built before") {
  nn::Linear net(1, 1, {.bias = false});
  const gc::Function step(gc::training_step(
      gc::trace([&](const Value& x) { return gc::sum(net(x)); }, floats({1})), gc::SGD{.rate = 1}));
  const gc::Tensor given = floats({5}, {1, 1});
  net.weight.set(given);
  CHECK(step.run({floats({2})})[0].item() == 10);
  CHECK(net.weight.tensor().item() == 3);
  CHECK(given.item() == 5);

  const gc::Tensor live = net.weight.tensor();
  net.weight.set(given);
  check_error([&] { net.weight.set(live); }, {"weight", "clone()"});
}

TEST_CASE("it reaches a Function that a compiled function gave out, and a wrapped program") {
  nn::Linear net(1, 1, {.bias = false});
  const gc::Function kept = gc::compile(net).function(floats({1}));
  net.weight.set(floats({5}, {1, 1}));
  CHECK(kept.run({floats({2})})[0].item() == 10);

  gc::Program program;
  program.output("y", 2 * program.parameter("w", gc::scalar(1.0F)));
  const nn::ProgramModule wrapped(program);
  wrapped.parameter("w").set(gc::scalar(4.0F));
  CHECK(gc::Function(program).run({})[0].item() == 8);
}

TEST_CASE("a change that a built step cannot follow is refused, until the step is gone") {
  nn::Sequential net{nn::Linear(2, 2), nn::Linear(2, 2)};
  nn::Parameter& weight = net.parameter("1.weight");
  const auto compiled = gc::compile(net);
  compiled(floats({1, 2}));
  {
    const gc::Function step(gc::trace(net[1], pair_type()));
    check_error([&] { weight.set(gc::ones({3, 2})); }, {"1.weight f32[2,2]", "f32[3,2]", "before"});
    check_error([&] { weight.tie(net.parameter("0.weight")); }, {"1.weight", "tied"});
    check_error([&] { net.to(gc::f64); }, {"1.weight", "f64"});
    CHECK(net.parameter("0.weight").tensor().dtype() == gc::f32);
    CHECK(step.state("1.weight").is_same(weight.tensor()));
  }
  net.to(gc::f64);
  CHECK(compiled(gc::tensor({1.0, 2.0})).dtype() == gc::f64);
}

TEST_CASE("a state dict stays as it was while training goes on, and loading it reaches the step") {
  nn::Linear net(1, 1, {.bias = false});
  net.weight.set(floats({5}, {1, 1}));
  const gc::Function step(gc::training_step(
      gc::trace([&](const Value& x) { return gc::sum(net(x)); }, floats({1})), gc::SGD{.rate = 1}));
  const nn::StateDict best = net.state_dict();
  for (int round = 0; round < 2; ++round) {
    CHECK(step.run({floats({2})})[0].item() == 10);
    CHECK(step.run({floats({2})})[0].item() == 6);
    CHECK(best.at("weight").item() == 5);
    net.load_state_dict(best);
  }
}

TEST_CASE("an embedding's padding row gets no gradient, by either of its indices") {
  nn::Embedding table(3, 1, {.padding_index = -1});
  CHECK(Numbers(gc::compile(table).forward(ints({-1, 2, 0})).tape.backward()["weight"]) ==
        Numbers{1, 0, 0});
}

TEST_CASE("distance is relative, however small the numbers") {
  CHECK(distance(floats({0, 0}), floats({1e-6F, 0})) == 1);
  CHECK(std::isinf(distance(floats({1e-9F}), floats({0}))));
  CHECK(distance(floats({0}), floats({0})) == 0);
  CHECK(distance(floats({1}), floats({0}), 8) == 0.125);
}

TEST_CASE("gradcheck finds a wrong gradient, however small, and passes one that is zero") {
  for (const gc::DType dtype : {gc::f32, gc::f64}) {
    const Tensors x{gc::tensor(samples).to(dtype)};
    const auto passes = [&](const Body& body) {
      return gc::gradcheck(program_of(x, body), x).passed;
    };
    CHECK(passes([](const Values& v) { return gc::sin(v[0]) * 1e-9; }));
    CHECK_FALSE(passes([](const Values& v) { return gc::stop_gradient(v[0]) * 1e-9; }));
    CHECK_FALSE(
        passes([](const Values& v) { return (v[0] * 9 + gc::stop_gradient(v[0])) * 1e-9; }));
    CHECK(passes([](const Values& v) { return gc::sum(gc::softmax(v[0])); }));
    const auto cube_at_zero = [&](const Values& v) {
      const gc::ProgramScope scope(v[0]);
      return gc::pow(v[0] - gc::constant(x[0]), 3);
    };
    CHECK(passes(cube_at_zero));
  }
}
