// What the runtime itself costs: a call, compiling a large program, the arena, and a memory budget.
// Usage: runtime_benchmarks [call|compile|arena|budget]
#include <fmt/core.h>

#include <cmath>
#include <functional>
#include <iostream>
#include <map>
#include <string>

#include "benchmarks/timing.hpp"
#include "gradcut/gradcut.hpp"

namespace gc = gradcut;

namespace {

void warm_call() {
  gc::Program program;
  program.output("y", gc::relu(program.input("x", gc::f32, {8})));
  const gc::Function f(program);
  const std::vector inputs{gc::ones({8})};
  fmt::print("one op, run:                  {:.2f} us\n",
             1e6 * timing::median_seconds(1, [&] { f.run(inputs); }));
  fmt::print("one op, forward and backward: {:.2f} us\n",
             1e6 * timing::median_seconds(1, [&] { f.forward(inputs).tape.backward(inputs); }));
}

gc::Value dense(gc::Program& program, gc::Random& random, const gc::Value& x, std::int64_t width) {
  const std::int64_t inputs = x.dim(-1).size();
  const gc::Value weight = program.parameter(
      x.name() + ".weight", random.normal({inputs, width}, 0.5 / std::sqrt(inputs)));
  return gc::matmul(x, weight) + program.parameter(x.name() + ".bias", gc::zeros({width}));
}

/// Each block has six ops.
gc::Program residual_network(int blocks, std::int64_t width, std::int64_t hidden) {
  gc::Program program;
  gc::Random random(0);
  gc::Value x = program.input("x", gc::f32, {"batch", width});
  for (int i = 0; i < blocks; ++i)
    x += dense(program, random, gc::relu(dense(program, random, x, hidden)), width);
  program.output("y", x);
  return program;
}

gc::Program elementwise_chain(int ops) {
  gc::Program program;
  gc::Value x = program.input("x", gc::f32, {"batch", 8});
  const gc::Value w = program.parameter("w", gc::ones({8}));
  for (int i = 0; i < ops / 4; ++i) x = gc::relu(x * w + x) - w;
  program.output("y", x);
  return program;
}

void compile_time() {
  for (const int ops : {10000, 100000}) {
    for (const bool is_chain : {false, true}) {
      const gc::Program program =
          is_chain ? elementwise_chain(ops) : residual_network(ops / 6 + 1, 8, 8);
      const auto start = std::chrono::steady_clock::now();
      const gc::Function f(program);
      const std::size_t steps = f.plan(gc::CallKind::forward, {gc::ones({4, 8})}).steps();
      const double seconds = timing::seconds_since(start);
      fmt::print("{:<17} of {:>6} ops differentiated, split and planned in {:.2f} s ({} steps)\n",
                 is_chain ? "elementwise chain" : "residual network", program.ops().size(), seconds,
                 steps);
    }
  }
}

/// A U-Net of layers of changing width, with a skip connection into each layer of the later half.
gc::Program u_shaped_network() {
  gc::Program program;
  gc::Random random(0);
  std::vector levels{program.input("x", gc::f32, {"batch", 64})};
  for (const int width : {500, 300, 170, 90, 40})
    levels.push_back(gc::tanh(dense(program, random, levels.back(), width)));
  gc::Value x = levels.back();
  for (std::size_t level = levels.size() - 1; level-- > 0;) {
    x = gc::relu(
        dense(program, random, gc::concat({x, levels[level]}, 1), levels[level].dim(1).size()));
  }
  program.output("y", x);
  return program;
}

gc::Program attention_network() {
  gc::Program program;
  gc::Random random(0);
  gc::Value x = program.input("x", gc::f32, {"batch", 64});
  for (int i = 0; i < 6; ++i) {
    const gc::Value heads =
        gc::permute(gc::reshape(dense(program, random, x, 192), {-1, 32, 12, 16}), {0, 2, 1, 3});
    const gc::Value mixed = gc::attention(gc::slice(heads, 1, 0, 4), gc::slice(heads, 1, 4, 8),
                                          gc::slice(heads, 1, 8, 12), {.causal = true});
    x += gc::dropout(gc::reshape(gc::transpose(mixed, 1, 2), {-1, 64}), 0.1);
    x += dense(program, random, gc::erf(dense(program, random, x, 256)), 64);
  }
  program.output("y", x);
  return program;
}

void arena_size() {
  const std::map<std::string, gc::Program> programs{
      {"residual", residual_network(24, 64, 256)},
      {"residual, 100,000 ops", residual_network(16667, 64, 24)},
      {"U-shaped", u_shaped_network()},
      {"attention", attention_network()}};
  const std::vector inputs{gc::ones({256, 64})};
  for (const auto& [name, program] : programs) {
    gc::Program with_loss = program;
    with_loss.output("loss", gc::mean(with_loss.value("y")));
    const gc::PlanInfo split = gc::Function(program).plan(gc::CallKind::forward, inputs);
    const gc::PlanInfo step = gc::Function(gc::training_step(with_loss, "loss", gc::Adam{}))
                                  .plan(gc::CallKind::run, inputs);
    const auto ratio = [](const gc::PlanInfo& plan) {
      return static_cast<double>(plan.arena_bytes()) / static_cast<double>(plan.live_bytes());
    };
    fmt::print("{:<22} arena over live bytes: {:.3f} split, {:.3f} as a whole step\n", name,
               ratio(split), ratio(step));
  }
}

void memory_budget() {
  const gc::Program program = residual_network(48, 256, 256);
  const std::vector inputs{gc::Random(1).normal({512, 256})};
  const gc::Function free(program);
  const std::size_t full = free.plan(gc::CallKind::forward, inputs).arena_bytes();
  const auto time = [&](const gc::Function& f) {
    return timing::seconds_of([&] { f.forward(inputs).tape.backward(inputs); });
  };
  for (const std::size_t divisor : {2, 4}) {
    const gc::Function tight(program, {.memory_budget = full / divisor});
    std::vector<double> ratios(21);
    for (double& ratio : ratios) ratio = time(tight) / time(free);
    fmt::print("48 residual blocks in {} of {} bytes: {:.2f} times the step time\n",
               tight.plan(gc::CallKind::forward, inputs).arena_bytes(), full,
               timing::median(ratios));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, std::function<void()>> benchmarks{{"call", warm_call},
                                                                {"compile", compile_time},
                                                                {"arena", arena_size},
                                                                {"budget", memory_budget}};
  if (argc > 1 && !benchmarks.contains(argv[1]))
    throw gc::Error("usage: runtime_benchmarks [call|compile|arena|budget]");
  for (const auto& [name, run] : benchmarks) {
    if (argc == 1 || name == argv[1]) run();
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
