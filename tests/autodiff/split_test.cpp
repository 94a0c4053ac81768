#include <algorithm>

#include "support/support.hpp"

namespace {

constexpr std::array policies{gc::SavePolicy::all, gc::SavePolicy::regions,
                              gc::SavePolicy::min_cut};

gc::Split split_of(const gc::Program& program, gc::SavePolicy policy = gc::SavePolicy::min_cut) {
  return gc::split(gc::append_backward(program), policy);
}

gc::Program residual_network(int blocks, bool with_regions = false) {
  gc::Program program;
  gc::Random random(0);
  gc::Value x = program.input("x", gc::f32, {256, 32});
  for (int i = 0; i < blocks; ++i) {
    std::optional<gc::RecomputeRegion> region;
    if (with_regions) region.emplace(program);
    const auto weight = [&](const char* name) {
      return program.parameter(name + std::to_string(i), random.normal({32, 32}, 0.05));
    };
    const gc::Value hidden =
        gc::tanh(gc::matmul(x, weight("a"))).named("hidden" + std::to_string(i));
    x = (x + gc::matmul(hidden, weight("b"))).named("block" + std::to_string(i));
  }
  program.output("loss", gc::sum(x));
  return program;
}

}  // namespace

TEST_CASE("backward receives exactly what it uses, by group and in order") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 3});
  const gc::Value shift = program.input("shift", gc::f32, {"rows", 2});
  const gc::Value w = program.parameter("w", gc::ones({3, 2}));
  const gc::Value bias = program.parameter("bias", gc::ones({2}));
  const gc::Value hidden = gc::tanh(gc::matmul(x, w) + bias).named("hidden");
  program.output("y", gc::exp(hidden + shift));
  program.output("stopped", gc::stop_gradient(hidden));
  program.output("unused", program.constant(floats({1})));
  for (const gc::SavePolicy policy : policies) {
    const gc::Split halves = split_of(program, policy);
    CHECK(to_string(halves.crossing) ==
          "inputs: x\nparameters: w\noutputs: y\nintermediates: hidden\nshapes: shift\nseeds: "
          "y.seed\n");
    CHECK(names_of(halves.forward.outputs()) == Names{"y", "stopped", "unused", "hidden"});
    CHECK(names_of(halves.backward.inputs()) == Names{"x", "y", "hidden", "shift", "y.seed"});
    CHECK(names_of(halves.backward.parameters()) == Names{"w"});
    CHECK(names_of(halves.backward.outputs()) ==
          Names{"x.grad", "shift.grad", "w.grad", "bias.grad"});
    CHECK(halves.backward.value("hidden").type() == halves.forward.value("hidden").type());
    verify(halves.forward);
    verify(halves.backward);
    check_error([&] { gc::split(halves.forward); }, {"joint program", "not a forward one"});
    check_error([&] { gc::split(halves.backward); }, {"not a backward one"});
    check_error([&] { gc::append_backward(halves.backward); }, {"plain program"});
  }
  check_error([&] { gc::split(program); }, {"append_backward"});
}

TEST_CASE("what a nested block uses crosses, and what it does not use stays behind") {
  const gc::Program program = program_of({floats({1}), floats({2})}, [](const Values& v) {
    const auto product = [](const Values& in) { return Values{gc::sin(gc::exp(in[0]) * in[1])}; };
    return gc::with_gradient(v, product, [](const gc::GradientCall& call) {
      return Values{call.seeds[0] * call.inputs[1], {}};
    })[0];
  });
  CHECK(to_string(split_of(program).crossing) ==
        "inputs: x1\nparameters:\noutputs:\nintermediates:\nshapes:\nseeds: y.seed\n");
}

TEST_CASE("a value that backward reads only for its shape keeps no bytes") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {gc::Dim::unknown(), 100});
  program.output("loss", gc::sum((x + 1).named("large")));
  const gc::Split halves = split_of(program, gc::SavePolicy::all);
  CHECK(halves.crossing.intermediates.empty());
  CHECK(std::ranges::count(halves.crossing.shapes, "large") == 1);
  gc::Tensor input = gc::ones({1000, 100});
  const gc::Tensor hollow = gc::Function(halves.forward).run({input})["large"];
  CHECK(hollow.sizes() == gc::Sizes{1000, 100});
  CHECK(hollow.strides() == gc::Sizes{0, 0});

  // A custom op keeps its shape-only operand even once the shapes are known.
  gc::register_op(
      {.name = "test.rows",
       .min_operands = 2,
       .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
       .kernel =
           [](gc::KernelCall& call) {
             CHECK(call.inputs[1].data == nullptr);
             call.outputs[0].as<float>()[0] =
                 call.inputs[0].as<float>()[0] * static_cast<float>(call.inputs[1].sizes[0]);
           },
       .schema = [](const gc::Attributes&, std::size_t) { return gc::Schema{.shape_only = {1}}; }});
  const gc::Value w = program.parameter("w", gc::scalar(1.0F));
  const auto by_rows = [](const gc::GradientCall& call) {
    return Values{gc::apply("test.rows", {call.seeds[0], call.inputs[1]})[0], {}};
  };
  program.clear_outputs();
  program.freeze("x");
  program.output(
      "y", gc::with_gradient({w, x}, [](const Values& in) { return Values{-in[0]}; }, by_rows)[0]);
  gc::Tape tape = gc::Function(program).forward({input}).tape;
  input.write<float>()[0] = 5;  // the tape does not hold it
  CHECK(tape.backward()["w"].item() == 1000);
}

TEST_CASE("the minimum cut repeats cheap ops to save fewer bytes, and never dear ones") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {64, 64});
  const gc::Value z = gc::matmul(x, program.parameter("w", gc::ones({64, 64}))).named("z");
  const gc::Value a = (z + 1).named("a");
  const gc::Value b = (z * 3).named("b");
  const gc::Value e = gc::exp(a * b).named("e");
  program.output("loss", gc::sum(e));
  CHECK(split_of(program, gc::SavePolicy::all).crossing.intermediates == Names{"a", "b", "e"});
  CHECK(split_of(program).crossing.intermediates == Names{"z", "e"});
  CHECK(count_ops(split_of(program).backward, "exp") == 0);
  program.keep("e", gc::Keep::recompute);
  CHECK(split_of(program).crossing.intermediates == Names{"z"});
  program.keep("z", gc::Keep::recompute);
  program.keep("a", gc::Keep::save);
  program.keep("b", gc::Keep::save);
  CHECK(split_of(program).crossing.intermediates == Names{"a", "b"});
}

TEST_CASE("a region saves what leaves it and recomputes the rest, as late as can be") {
  const gc::Program program = residual_network(3, true);
  CHECK(split_of(program, gc::SavePolicy::all).crossing.intermediates ==
        Names{"hidden0", "block0", "hidden1", "block1", "hidden2"});
  for (const gc::SavePolicy policy : {gc::SavePolicy::regions, gc::SavePolicy::min_cut}) {
    const gc::Split halves = split_of(program, policy);
    CHECK(halves.crossing.intermediates == Names{"block0", "block1"});
    const std::string text = to_string(halves.backward);
    CHECK(text.find("a2.grad:") < text.find("hidden1:"));
    CHECK(text.find("a1.grad:") < text.find("hidden0:"));
  }
}

TEST_CASE("dropout's gradient equals its output exactly, also when that is recomputed") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {1000});
  {
    const gc::RecomputeRegion region(program);
    program.output("y", gc::dropout(x, 0.5));
    program.output("loss", gc::sum(program.value("y")));
  }
  CHECK(count_ops(split_of(program).backward, "uniform") == 1);
  for (const gc::SavePolicy policy : policies) {
    const gc::Function f(program, {.save_policy = policy});
    auto [outputs, tape] = f.forward({gc::ones({1000})});
    const gc::Results later = f.forward({gc::ones({1000})}).outputs;
    CHECK(same_bits(tape.backward({{"loss", gc::scalar(1.0F)}})["x"], outputs["y"]));
    CHECK_FALSE(same_bits(later["y"], outputs["y"]));
  }
}

TEST_CASE("batch norm moves its statistics once a step, also under recompute") {
  for (const gc::SavePolicy policy : policies) {
    gc::Program program;
    const gc::RecomputeRegion region(program);
    const Values v{program.input("x", gc::f32, {"batch", 1}),
                   program.parameter("scale", floats({2})), program.parameter("bias", floats({5})),
                   program.buffer("mean", floats({0})), program.buffer("variance", floats({1}))};
    program.output("y",
                   gc::batch_norm(v[0], v[1], v[2], v[3], v[4], {.momentum = 0.1, .epsilon = 0}));
    const gc::Function f(program, {.save_policy = policy});
    const Tensors batch{floats({1, 3}, {2, 1})};
    auto [outputs, tape] = f.forward(batch);
    CHECK(Numbers(outputs[0]) == Numbers{3, 7});
    CHECK(tape.backward({floats({0, 1}, {2, 1})})["scale"].item() == 1);
    CHECK(distance(f.eval(batch)[0], floats({6.5255401, 10.3393905}, {2, 1})) < 1e-6);
    CHECK(f.state("mean").item() == doctest::Approx(0.2).epsilon(1e-7));
    CHECK(f.state("variance").item() == doctest::Approx(1.1).epsilon(1e-7));
  }
}

TEST_CASE("a budget bounds the whole arena, and one that cannot be met gives the least that can") {
  const Tensors x{gc::Random(1).normal({256, 32})};
  for (const gc::CallKind kind : {gc::CallKind::forward, gc::CallKind::run}) {
    const auto make = [&](std::optional<std::size_t> budget) {
      const gc::Program network = residual_network(32);
      return gc::Function(
          kind == gc::CallKind::run ? gc::training_step(network, "loss", gc::SGD{}) : network,
          {.without = {"bands"}, .memory_budget = budget});
    };
    const auto outcome = [&](const gc::Function& f) {
      if (kind == gc::CallKind::forward) return f.forward(x).tape.backward()["a0"];
      f.run(x);
      return f.state("a0");
    };
    const std::size_t full = make({}).plan(kind, x).arena_bytes();
    CHECK_FALSE(contains(to_string(make(full).plan(kind, x)), "recomputed"));
    std::size_t steps = make({}).plan(kind, x).steps();
    for (const std::size_t budget : {full * 3 / 4, full / 2, full / 3}) {
      const gc::PlanInfo plan = make(budget).plan(kind, x);
      CHECK(plan.arena_bytes() <= budget);
      CHECK(std::exchange(steps, plan.steps()) < plan.steps());
      CHECK(same_bits(outcome(make(budget)), outcome(make({}))));
    }
    std::size_t least = 0;
    try {
      make(1000).plan(kind, x);
    } catch (const gc::Error& error) {
      const std::string message = error.what();
      CHECK(contains(message, "budget of 1000 bytes cannot be met"));
      least = std::stoul(message.substr(message.rfind(" is ") + 4));
    }
    CHECK(make(least).plan(kind, x).arena_bytes() == least);
    check_error([&] { make(least - 1).plan(kind, x); }, {std::to_string(least) + " bytes"});
  }
}
