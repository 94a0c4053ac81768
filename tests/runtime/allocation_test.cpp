// A warm step makes no allocation. This counts calls of the C library's allocator, on every thread;
// operator new goes through it too.
#include <atomic>
#include <cerrno>
#include <cstdlib>

#include "support/random_programs.hpp"
#include "support/support.hpp"

namespace {
std::atomic<std::size_t> allocations = 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_realloc(void* old, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}
void* calloc(std::size_t count, std::size_t bytes) noexcept {
  ++allocations;
  return __libc_calloc(count, bytes);
}
void* realloc(void* old, std::size_t bytes) noexcept {
  ++allocations;
  return __libc_realloc(old, bytes);
}
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}
int posix_memalign(void** result, std::size_t alignment, std::size_t bytes) noexcept {
  *result = aligned_alloc(alignment, bytes);
  return *result == nullptr ? ENOMEM : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)

namespace {

template <class Step>
std::size_t warm_allocations(const Step& step, int warm_up = 3) {
  for (int i = 0; i < warm_up; ++i) step();
  const std::size_t before = allocations;
  for (int i = 0; i < 5; ++i) step();
  return allocations - before;
}

gc::Program classifier() {
  gc::Program program;
  gc::Random random(0);
  const gc::Value x = program.input("x", gc::f32, {"batch", 200});
  const gc::Value hidden = gc::relu(
      gc::matmul(x, program.parameter("first_layer.weight", random.normal({200, 300}, 0.05))));
  const gc::Value logits =
      gc::matmul(gc::dropout(hidden, 0.1),
                 program.parameter("second_layer.weight", random.normal({300, 10}, 0.05)));
  program.output("loss", gc::cross_entropy(logits, program.input("labels", gc::i64, {"batch"})));
  return program;
}

}  // namespace

TEST_CASE("the counter sees allocations") {
  CHECK(warm_allocations([] { gc::zeros({100}); }) >= 10);
}

TEST_CASE("a warm training step makes no allocation") {
  const gc::Tensor x = gc::Random(1).normal({128, 200});
  const gc::Tensor labels = gc::Random(2).integers({128}, 0, 10);
  for (const int threads : {1, 2}) {
    const int warm_up = threads == 1 ? 3 : 500;  // TBB's workers allocate when they first start
    const gc::Function step(gc::training_step(classifier(), "loss", gc::Adam{}),
                            {.threads = threads});
    gc::Tensor last_loss;
    CHECK(warm_allocations([&] { last_loss = step.run({x, labels})[0]; }, warm_up) == 0);
    CHECK(warm_allocations([&] { step.run({{"labels", labels}, {"x", x}}); }) == 0);

    const gc::Function model(classifier(), {.threads = threads});
    gc::Updater updater(model, gc::Adam{}, {.threads = threads});
    CHECK(warm_allocations([&] { updater.step(model.forward({x, labels}).tape.backward()); }) == 0);
  }
}

TEST_CASE("warm forward and backward calls of random programs make no allocation") {
  for (std::uint64_t seed = 1; seed <= 40; ++seed) {
    CAPTURE(seed);
    const RandomProgram random = random_program(seed);
    const gc::Function f(random.program, {.threads = 1});
    CHECK(warm_allocations([&] {
            auto [outputs, tape] = f.forward(random.inputs);
            tape.backward(outputs, gc::Retain::yes);
            tape.backward();
          }) == 0);
  }
}

TEST_CASE("warm calls of layers and loops make no allocation") {
  namespace nn = gc::nn;
  nn::Sequential net(nn::Conv1d(2, 4, 3, {.stride = {2}}), nn::MaxPool({2}), nn::LayerNorm(3),
                     nn::LSTM(3, 5));
  const auto shrunk = [&](const gc::Value& x) {
    const auto is_large = [](const Values& carry) { return gc::norm(carry[0]) > 0.01; };
    return gc::while_loop({net(x)}, is_large,
                          [](const Values& carry) { return Values{gc::tanh(carry[0]) / 2}; })[0];
  };
  const gc::Tensor x = gc::Random(0).normal({2, 2, 13});
  const gc::Function f(gc::trace(shrunk, x), {.threads = 1});
  CHECK(warm_allocations([&] { f.forward({x}).tape.backward(); }) == 0);
}

TEST_CASE("a warm backward call that lacks a seed makes no allocation") {
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    CAPTURE(seed);
    const RandomProgram random = random_program(seed);
    const gc::Function f(random.program, {.threads = 1});
    CHECK(warm_allocations([&] {
            auto [outputs, tape] = f.forward(random.inputs);
            tape.backward({outputs[0]});
          }) == 0);
  }
}

TEST_CASE("a real-time call allocates nothing, also when it takes up new weights") {
  const Tensors inputs{gc::Random(1).normal({4, 200}), gc::Random(2).integers({4}, 0, 10)};
  const gc::Function step(gc::training_step(classifier(), gc::Adam{}), {.threads = 1});
  gc::RealTimeFunction live(step.program());
  live.warm_up(inputs);
  gc::Results last = live.eval(inputs);
  for (int round = 0; round < 4; ++round) {
    step.run(inputs);
    live.publish(step);
    const double before = last[0].item();
    CHECK(warm_allocations([&] { last = live.eval(inputs); }, 0) == 0);
    CHECK(last[0].item() < before);
  }
}
