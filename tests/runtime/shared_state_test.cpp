// What Functions share with each other and with the host: random seeds, weights and memory.
#include <array>
#include <atomic>
#include <cmath>
#include <latch>
#include <thread>

#include "gradcut/gradcut.h"
#include "support/support.hpp"

namespace {

using gc::Value;

gc::Program noise() {
  gc::Program program;
  program.output("y", gc::uniform_like(program.constant(gc::zeros({8}))));
  return program;
}

gc::Tensor first_draw(const gc::Options& options = {}) {
  return gc::Function(noise(), options).run()[0];
}

gc::Program noisy_step() {
  gc::Program program;
  const Value mask = gc::dropout(program.constant(gc::ones({64})), 0.5);
  program.output("loss", gc::sum(mask * program.parameter("w", gc::zeros({64}))));
  program.output("mask", mask);
  return gc::training_step(program, gc::SGD{});
}

/// A step of rate 1 subtracts 1 from every element of a and b, so `gap` is 0 between steps.
gc::Program twins() {
  gc::Program program;
  const Value a = program.parameter("a", gc::zeros({2000}));
  const Value b = program.parameter("b", gc::zeros({2000}));
  const Value both = gc::concat({a, b}, 0);
  program.output("loss", gc::sum(both));
  program.output("gap", gc::stop_gradient(gc::max(both) - gc::min(both)));
  return program;
}

/// What the op `test.call_back` runs in its kernel.
std::function<void()> callback;

Value calling_back(const Value& x) {
  static const bool is_registered = [] {
    gc::register_op({.name = "test.call_back",
                     .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
                     .kernel =
                         [](gc::KernelCall& call) {
                           callback();
                           std::ranges::copy(call.inputs[0].as<float>(),
                                             call.outputs[0].as<float>().begin());
                         },
                     .gradient = [](const gc::GradientCall& call) { return call.seeds; }});
    return true;
  }();
  return is_registered ? gc::apply("test.call_back", {x})[0] : x;
}

/// Adds 1 to `own` in training mode, and returns the sum of `own` and `read`.
gc::Program counter(const gc::Tensor& own, const gc::Tensor& read, bool calls_back = false) {
  gc::Program program;
  const Value count = program.buffer("own", own);
  program.update(count, count + 1);
  const Value total = count + program.buffer("read", read);
  program.output("total", calls_back ? calling_back(total) : total);
  return program;
}

/// Calls `read` on some threads until `write` has been called so many times. It never ends if the
/// writer starves.
void read_while_writing(int readers, const std::function<void()>& read, int writes,
                        const std::function<void()>& write) {
  std::latch started(readers);
  std::vector<std::jthread> threads;
  threads.reserve(readers);
  for (int i = 0; i < readers; ++i) {
    threads.emplace_back([&](const std::stop_token& stop) {
      read();
      started.count_down();
      while (!stop.stop_requested()) read();
    });
  }
  started.wait();
  for (int i = 0; i < writes; ++i) write();
}

gc::Program exponential() {
  gc::Program program;
  const Value x = program.input("x", gc::f32, {2});
  program.output("y", gc::exp(x * program.parameter("w", floats({0, 0}))));
  return program;
}

float* elements(const std::shared_ptr<void>& loan) { return static_cast<float*>(loan.get()); }

}  // namespace

TEST_CASE("each Function has its own random numbers, which follow from the default seed") {
  gc::set_default_seed(3);
  const Tensors draws{first_draw(), first_draw()};
  CHECK_FALSE(same_bits(draws[0], draws[1]));

  gradcut_set_default_seed(3);
  CHECK(same_bits(first_draw(), draws[0]));
  const gc::Function draws_nothing(exponential());
  first_draw({.seed = 1});
  CHECK(same_bits(first_draw(), draws[1]));

  gc::set_default_seed(4);
  CHECK_FALSE(same_bits(first_draw(), draws[0]));
}

TEST_CASE("the settled seed repeats a Function, and a copy of its program does not") {
  const gc::Function f(noise());
  const gc::Tensor first = f.run()[0];
  CHECK(same_bits(first_draw({.seed = f.options().seed}), first));
  CHECK_FALSE(same_bits(gc::Function(f.program()).run()[0], f.run()[0]));
  // The first word of Philox4x32-10 for a key and a counter of zeros.
  CHECK(first_draw({.seed = 0}).to_vector()[0] == static_cast<float>(0x6627e8d5U >> 8) * 0x1p-24F);
}

TEST_CASE("Functions whose hooks add random ops differ too") {
  const auto add_noise = [](gc::Program& program) {
    const Value y = program.outputs()[0];
    program.clear_outputs();
    program.output("noisy", gc::uniform_like(y));
  };
  const gc::Options options{.hooks = {.after_eval = {add_noise}}};
  const auto draw = [&] { return gc::Function(exponential(), options).eval({gc::ones({2})})[0]; };
  CHECK_FALSE(same_bits(draw(), draw()));
}

TEST_CASE("the traces of a compiled function share one stream, which no other has") {
  const auto body = [](const Value& x, bool draws) { return draws ? gc::uniform_like(x) : x; };
  const auto f = gc::compile(body);
  const auto g = gc::compile(body);
  f(gc::ones({4}), false);
  CHECK_FALSE(same_bits(f(gc::ones({4}), true), g(gc::ones({4}), true)));
  CHECK(f.function(gc::ones({4}), true).options().seed ==
        f.function(gc::ones({5}), true).options().seed);
}

TEST_CASE("a step's program goes on with its random sequence") {
  const gc::Function step(noisy_step());
  const gc::Tensor first = step.run()["mask"];
  step.run();
  gc::Program saved = step.program();
  const gc::Tensor third = step.run()["mask"];
  CHECK_FALSE(same_bits(third, first));
  CHECK(same_bits(gc::Function(saved).run()["mask"], third));
  CHECK(same_bits(gc::Function(saved, {.seed = step.options().seed}).run()["mask"], third));
  CHECK(same_bits(gc::Function(saved, {.seed = 9}).run()["mask"],
                  gc::Function(noisy_step(), {.seed = 9}).run()["mask"]));
  saved.set_metadata("gradcut.random_calls", "-2");
  check_error([&] { gc::Function(saved).run(); }, {"gradcut.random_calls", "-2"});
}

TEST_CASE("a step that is saved to a file goes on with its random sequence") {
  const TemporaryFolder folder;
  const gc::Function step(noisy_step());
  step.run();
  gc::save(step.program(), folder / "step.json");
  CHECK(same_bits(gc::Function(gc::load(folder / "step.json")).run()["mask"], step.run()["mask"]));
}

TEST_CASE("an eval sees all of another Function's update or none of it") {
  const gc::Program program = twins();
  const gc::Options serial{.threads = 1};
  const gc::Function model(program, serial);
  std::atomic<int> torn = 0;
  std::function<void()> read = [&] { torn += model.eval()["gap"].item() != 0 ? 1 : 0; };
  const gc::Function step(gc::training_step(program, gc::SGD{.rate = 1}), serial);
  std::function<void()> write = [&] { step.run(); };
  gc::Updater updater(model, gc::SGD{.rate = 1}, serial);
  constexpr int writes = 100;

  SUBCASE("by a training step") {}
  SUBCASE("by an Updater") {
    write = [&] { updater.step(model.forward().tape.backward()); };
  }
  SUBCASE("by copy_atomically") {
    write = [&, done = 0]() mutable {
      const gc::Tensor next = gc::full({2000}, -++done);
      gc::copy_atomically({next, next}, {program.state("a"), program.state("b")});
    };
  }
  SUBCASE("in Functions that are new, and borrow the weights' memory") {
    const auto alias = [&](const std::string& name) {
      const gc::Tensor own = program.state(name);
      return gc::Tensor::borrow(const_cast<void*>(own.device_data()), gc::f32, own.sizes());
    };
    read = [&, a = alias("a"), b = alias("b")] {
      gc::Function fresh(twins(), serial);
      fresh.eval();
      fresh.set_state("a", a);
      fresh.set_state("b", b);
      torn += fresh.eval()["gap"].item() != 0 ? 1 : 0;
    };
  }
  read_while_writing(3, read, writes, write);
  CHECK(torn == 0);
  CHECK(same_bits(program.state("b"), gc::full({2000}, -writes)));
}

TEST_CASE("Functions that update what each other reads do not deadlock") {
  const Tensors counts{gc::scalar(0.0F), gc::scalar(0.0F), gc::scalar(0.0F)};
  {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (std::size_t i = 0; i < 3; ++i) {
      threads.emplace_back([&, i] {
        const gc::Function f(counter(counts[i], counts[(i + 1) % 3]), {.threads = 1});
        for (int call = 0; call < 500; ++call) f.run();
      });
    }
  }
  for (const gc::Tensor& count : counts) CHECK(count.item() == 500);
}

TEST_CASE("steps that share only frozen weights do not wait for each other") {
  const gc::Tensor frozen = gc::scalar(5.0F);
  const gc::Function outer(counter(gc::scalar(0.0F), frozen, true), {.threads = 1});
  const gc::Function other(counter(gc::scalar(0.0F), frozen), {.threads = 1});
  callback = [&] { std::jthread([&] { other.run(); }).join(); };
  outer.run();
  CHECK(other.state("own").item() == 1);
}

TEST_CASE("a custom op may call a Function that reads the same weights") {
  const gc::Tensor weight = gc::scalar(0.0F);
  const gc::Options serial{.threads = 1};
  const gc::Function inner(counter(gc::scalar(0.0F), weight), serial);
  const gc::Function step(counter(weight, gc::scalar(0.0F), true), serial);
  const gc::Function reader(counter(gc::scalar(0.0F), weight, true), serial);
  callback = [&] { inner.eval(); };
  read_while_writing(2, [&] { reader.eval(); }, 200, [&] { step.run(); });
  CHECK(weight.item() == 200);

  const gc::Function writer(counter(weight, gc::scalar(0.0F)), serial);
  callback = [&] { writer.run(); };
  check_error([&] { reader.eval(); }, {"from inside another call"});
  writer.run();
  CHECK(weight.item() == 201);
}

TEST_CASE("copy_atomically copies nothing if a tensor does not fit") {
  const Tensors targets{gc::zeros({1}), gc::zeros({2})};
  check_error([&] { gc::copy_atomically({gc::ones({1}), gc::ones({3})}, targets); },
              {"f32[3]", "f32[2]"});
  CHECK(targets[0].item() == 0);
}

TEST_CASE("a real-time function changes its weights only when they are published") {
  const gc::Program program = twins();
  const gc::Function step(gc::training_step(program, gc::Adam{.rate = 1, .epsilon = 0}));
  gc::RealTimeFunction live(step.program());
  step.run();
  CHECK(live.eval()["loss"].item() == 0);
  live.publish(step);
  CHECK(live.eval()["loss"].item() == doctest::Approx(-4000));
  live.publish({{"a", gc::ones({2000})}});
  live.publish({{"b", gc::ones({2000})}});
  CHECK(live.eval()["loss"].item() == 4000);

  check_error([&] { live.publish({{"a", gc::zeros({2000})}, {"b", gc::ones({3})}}); },
              {"b must be f32[2000]", "f32[3]"});
  check_error([&] { live.publish({{"c", gc::ones({3})}}); }, {"no parameter or buffer named c"});
  CHECK(live.eval()["loss"].item() == 4000);
  live.publish(program);
  CHECK(live.eval()["loss"].item() == doctest::Approx(-4000));
}

TEST_CASE("a real-time function takes up weights that another Function computes") {
  gc::RealTimeFunction live(counter(gc::scalar(0.0F), gc::scalar(0.0F)));
  const gc::Function source(counter(gc::scalar(0.0F), gc::scalar(0.0F)));
  for (int i = 0; i < 5; ++i) {
    live.publish({{"read", source.run()[0]}});
    CHECK(live.eval()[0].item() == i);
  }
}

TEST_CASE("a real-time function does not wait for a step that is running") {
  const gc::Tensor weight = gc::scalar(0.0F);
  gc::RealTimeFunction live(counter(weight, gc::scalar(7.0F)));
  const gc::Function step(counter(weight, gc::scalar(7.0F), true), {.threads = 1});
  double seen = 0;
  callback = [&] { std::jthread([&] { seen = live.eval()[0].item(); }).join(); };
  step.run();
  CHECK(seen == 7);
}

TEST_CASE("a real-time function sees whole steps, in order") {
  const gc::Program program = twins();
  gc::RealTimeFunction live(program);
  const gc::Function step(gc::training_step(program, gc::SGD{.rate = 1}), {.threads = 1});
  int wrong = 0;
  double last = 0;
  const auto read = [&] {
    const gc::Results results = live.eval();
    const double loss = results["loss"].item();
    wrong += results["gap"].item() != 0 || loss > std::exchange(last, loss) ? 1 : 0;
  };
  {
    const std::jthread publisher([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) live.publish(program);
    });
    read_while_writing(1, read, 200, [&] { step.run(); });
  }
  CHECK(wrong == 0);
  live.publish(program);
  CHECK(live.eval()["loss"].item() == -200 * 4000);
}

TEST_CASE("C evaluates in real time into its own memory") {
  const TemporaryFolder folder;
  gc::save(exponential(), folder / "model.json");
  gradcut_model* model = nullptr;
  gradcut_real_time* live = nullptr;
  REQUIRE(gradcut_model_load((folder / "model.json").c_str(), nullptr, &model) == GRADCUT_OK);
  REQUIRE(gradcut_real_time_create(model, nullptr, &live) == GRADCUT_OK);
  const auto borrow = [](std::array<float, 2>& memory) {
    const std::int64_t size = 2;
    gradcut_tensor* tensor = nullptr;
    gradcut_tensor_borrow(GRADCUT_F32, 1, &size, nullptr, memory.data(), nullptr, nullptr, &tensor);
    return tensor;
  };
  std::array<float, 2> in{1, 2};
  std::array<float, 2> out{};
  gradcut_tensor* const x = borrow(in);
  gradcut_tensor* const y = borrow(out);
  CHECK(gradcut_model_set_state(model, "w", x) == GRADCUT_OK);
  CHECK(gradcut_real_time_eval(live, &x, 1, &y, 1) == GRADCUT_OK);
  CHECK(out[1] == 1);
  CHECK(gradcut_real_time_publish(live, model) == GRADCUT_OK);
  CHECK(gradcut_real_time_eval(live, &x, 1, &y, 0) == GRADCUT_BAD_ARGUMENT);
  CHECK(gradcut_real_time_eval(live, &x, 1, &y, 1) == GRADCUT_OK);
  CHECK(out[1] == doctest::Approx(std::exp(4)));
  gradcut_tensor_free(x);
  gradcut_tensor_free(y);
  gradcut_real_time_free(live);
  gradcut_model_free(model);
}

TEST_CASE("a write to lent memory gives the right gradient or an error") {
  const gc::Function f(exponential());
  const gc::Tensor x = floats({1, 2});
  SUBCASE("reading is no write") {
    auto [outputs, tape] = f.forward({x});
    const std::shared_ptr<void> loan = gc::lend(outputs[0]);
    CHECK(elements(loan)[1] == 1);
    CHECK(elements(gc::lend(f.state("w")))[1] == 0);
    CHECK(Numbers(tape.backward()["w"]) == Numbers{1, 2});
  }
  SUBCASE("a loan that has ended") {
    gc::Forward forward = f.forward({x});
    elements(gc::lend(forward.outputs[0]))[1] = 5;
    check_error([&] { forward.tape.backward(); }, {"y f32[2] was written"});
  }
  SUBCASE("a loan that goes on, beside another") {
    gc::Forward forward = f.forward({x});
    const std::shared_ptr<void> loan = gc::lend(f.state("w").slice(0, 1, 2));
    elements(loan)[0] = 5;
    gc::lend(f.state("w"));
    check_error([&] { forward.tape.backward(); }, {"w f32[2] was written"});
  }
  SUBCASE("a loan from before forward") {
    const std::shared_ptr<void> loan = gc::lend(f.state("w"));
    gc::Tape tape = f.forward({x}).tape;
    elements(loan)[1] = 5;
    CHECK(Numbers(tape.backward()["x"]) == Numbers{0, 0});
    CHECK(f.eval({x})[0].to_vector()[1] == doctest::Approx(std::exp(10)));
  }
}
