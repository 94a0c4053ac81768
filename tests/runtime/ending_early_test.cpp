// A call that is cancelled, or whose custom op throws, at any step.
#include <atomic>
#include <thread>

#include "support/models.hpp"
#include "support/training.hpp"

namespace {

/// The run of the op `fragile` that brings it to zero throws.
std::atomic<int> countdown = 0;

gc::Value fragile(const gc::Value& x) {
  [[maybe_unused]] static const bool is_registered = [] {
    gc::register_op(
        {.name = "test.fragile",
         .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
         .kernel =
             [](gc::KernelCall& call) {
               if (--countdown == 0) throw std::domain_error("the host's own");
               std::ranges::copy(call.inputs[0].as<float>(), call.outputs[0].as<float>().begin());
             },
         .gradient = [](const gc::GradientCall& call) { return Values{fragile(call.seeds[0])}; }});
    return true;
  }();
  return gc::apply("test.fragile", {x})[0];
}

/// Large enough for threads, with statistics that forward updates, a loop, and weights that can be
/// updated early.
gc::Program step_with(const std::function<gc::Value(const gc::Value&)>& between) {
  gc::Program program;
  gc::Random random(0);
  gc::Value h = program.input("x", gc::f32, {128, 128});
  h = gc::batch_norm(h, {}, {}, program.buffer("mean", gc::zeros({128})),
                     program.buffer("variance", gc::ones({128})));
  for (const char* name : {"a", "b", "c"})
    h = between(gc::tanh(gc::matmul(h, program.parameter(name, random.normal({128, 128}, 0.1)))));
  const auto turn = [&](const Values& carry, const Values& /*items*/) {
    return gc::Scanned{{between(carry[0] * 0.9)}};
  };
  program.output("loss", gc::mean(gc::scan({h}, {}, turn, {.length = 3}).carry[0]));
  return gc::training_step(std::move(program), gc::Adam{});
}

/// `attempt(step, n)` ends the step at its nth chance, and is false once there are fewer.
void end_at_each_chance(const std::function<gc::Program()>& make,
                        const std::function<bool(const std::function<void()>&, int)>& attempt) {
  const gc::Tensor x = gc::Random(1).normal({128, 128});
  const gc::Program untouched = make();
  const gc::Function whole(make(), {.threads = 1});
  whole.run({x});
  const gc::Function f(make(),
                       {.threads = std::getenv("GRADCUT_TEST_SERIAL_KERNELS") == nullptr ? 2 : 1});
  f.warm_up(gc::CallKind::run, {x});
  int chance = 1;
  for (; attempt([&] { f.run({x}); }, chance); ++chance) {
    CAPTURE(chance);
    REQUIRE(state_distance(f.program(), untouched) == 0);
    CHECK(f.statistics().scopes_leased == 0);
  }
  CHECK(chance > 6);
  CHECK(state_distance(f.program(), whole.program()) == 0);
}

template <class Exception>
bool throws(const std::function<void()>& action) {
  try {
    action();
    return false;
  } catch (const Exception&) {
    return true;
  }
}

}  // namespace

TEST_CASE("a custom op that throws at any of its runs changes no state") {
  end_at_each_chance([] { return step_with(fragile); },
                     [](const auto& step, int chance) {
                       countdown = chance;
                       return throws<std::domain_error>(step);
                     });
}

TEST_CASE("a step that is cancelled at any stage changes no state") {
  end_at_each_chance([] { return step_with([](const gc::Value& x) { return x; }); },
                     [](const auto& step, int chance) {
                       const gc::CancelScope scope([&] { return --chance == 0; });
                       return throws<gc::Cancelled>(step);
                     });
}

TEST_CASE("another thread cancels an endless loop") {
  const auto endless = [](const gc::Value& x) {
    return gc::while_loop(
        {x}, [](const Values& carry) { return carry[0] > 0; },
        [](const Values& carry) { return carry; })[0];
  };
  const gc::Function f(gc::trace(endless, gc::scalar(1.0F)), {.threads = 1});
  std::atomic<bool> stop = false;
  {
    const std::jthread other([&] {
      while (f.statistics().scopes_leased == 0) std::this_thread::yield();
      stop = true;
    });
    const gc::CancelScope outer([&] { return stop.load(); });
    const gc::CancelScope inner([] { return false; });
    CHECK_THROWS_AS(f.eval({gc::scalar(1.0F)}), gc::Cancelled);
  }
  CHECK(f.eval({gc::scalar(-2.0F)})[0].item() == -2);
}

// A kernel is never cut short. Each of these would take billions of steps if it visited every tap
// at every place.
TEST_CASE("a window that is nearly all padding costs no more than its operands") {
  const gc::Options cpu{.device = gc::Device("cpu")};
  const Tensors pair{floats({1, 3}, {1, 1, 2})};
  const auto check = [&](const Tensors& inputs, const Body& body, const Numbers& total,
                         const Numbers& gradient) {
    auto [outputs, tape] =
        gc::Function(program_of(inputs, [&](const Values& v) { return sum(body(v)); }), cpu)
            .forward(inputs);
    CHECK(Numbers(outputs[0]) == total);
    CHECK(Numbers(tape.backward()[0]) == gradient);
  };
  constexpr std::int64_t window = 1 << 30;
  constexpr std::int64_t stride = window / 1024;
  const gc::PoolOptions padded{.stride = {stride}, .padding = {window - 1}, .count_padding = false};
  check(pair, [&](const Values& v) { return gc::max_pool(v[0], {window}, padded); }, {1 + 3 * 1024},
        {1, 1024});
  check(pair, [&](const Values& v) { return gc::avg_pool(v[0], {window}, padded); },
        {1 + 2 * 1023 + 3}, {512.5, 512.5});
  constexpr std::int64_t taps = 1 << 16;
  check({pair[0], gc::ones({1, 1, taps})},
        [](const Values& v) { return gc::conv(v[0], v[1], {}, {.padding = {taps - 1}}); },
        {4 * taps}, {taps, taps});
}

TEST_CASE("importing and planning can be cancelled, and done again") {
  const onnx::Model model = node_model("Relu", {floats({-1})});
  const gc::Function f = function_of(model);
  {
    const gc::CancelScope scope([] { return true; });
    CHECK_THROWS_AS(onnx::import_model(model), gc::Cancelled);
    CHECK_THROWS_AS(f.plan(gc::CallKind::eval, {floats({-1})}), gc::Cancelled);
  }
  CHECK(Numbers(f.eval({floats({-1})})[0]) == Numbers{0});
}
