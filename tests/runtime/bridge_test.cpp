// What a bridge to another framework relies on.
#include "gradcut/detail/bridge.hpp"

#include <thread>

#include "gradcut/detail/openmp.hpp"
#include "support/support.hpp"

namespace {

thread_local int thread_number = 0;
int regions = 0;

/// Plain threads in the place of an OpenMP runtime.
constexpr gc::detail::OpenMp three_threads{
    [](void (*body)(void*), void* data, unsigned count, unsigned /*flags*/) {
      ++regions;
      std::vector<std::jthread> threads;
      for (int i = 1; i < static_cast<int>(count); ++i) {
        threads.emplace_back([=] {
          thread_number = i;
          body(data);
        });
      }
      body(data);
    },
    [] { return thread_number; }, [] { return 3; }};

}  // namespace

TEST_CASE("forward splits a joint program whose backward ops are the host's") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"n"});
  program.output("y", x * x);
  gc::detail::add_gradient(program, "x", gc::detail::add_seed(program, "y") * x * 10);
  const gc::Function function(program);
  auto [outputs, tape] = function.forward({floats({1, 2})});
  CHECK(Numbers(outputs[0]) == Numbers{1, 4});
  CHECK(Numbers(tape.backward({floats({1, 3})})["x"]) == Numbers{10, 60});
  CHECK(Numbers(function.run({floats({1}), floats({2})})[1]) == Numbers{20});
  check_error([&] { gc::Function(gc::split(program).forward).forward({floats({1})}); }, {"half"});
}

TEST_CASE("a tape reads watched memory in place, and copies other borrowed memory") {
  gc::Program program;
  program.output("y", gc::sin(program.input("x", gc::f32, {1})));
  const gc::Function function(program, {.device = {}});
  for (const bool is_watched : {false, true}) {
    float memory = 1;
    const gc::Tensor x = gc::Tensor::borrow(&memory, gc::f32, {1});
    if (is_watched) gc::detail::set_watched(x);
    gc::Tape tape = function.forward({x}).tape;
    CHECK(tape.held().size() == (is_watched ? 1 : 0));
    memory = 0;
    CHECK(tape.backward()["x"].item() == doctest::Approx(is_watched ? 1 : std::cos(1)));
  }
}

TEST_CASE("a given random key holds for one call") {
  gc::Program program;
  program.output("y", gc::uniform_like(program.input("x", gc::f32, {8})));
  const gc::Function function(program);
  const auto draw = [&](std::uint64_t key) {
    const gc::detail::NextRandomKey next(key);
    return function.run({gc::zeros({8})})[0];
  };
  CHECK(same_bits(draw(1), draw(1)));
  CHECK_FALSE(same_bits(draw(1), draw(2)));
  CHECK(function.random_calls() == 0);
}

TEST_CASE("a host's threads give the same bits, and pass errors on") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {300, 300});
  program.output("y", gc::gather(gc::matmul(x, x), program.input("row", gc::i64, {})));
  const gc::Function function(program, {.device = {}, .threads = 2});
  const gc::Tensor matrix = gc::Random(0).normal({300, 300});
  const gc::Tensor alone =
      gc::Function(program, {.device = {}, .threads = 1}).eval({matrix, gc::scalar(7L)})[0];
  const gc::detail::OpenMpScope scope(&three_threads);
  CHECK(same_bits(function.eval({matrix, gc::scalar(7L)})[0], alone));
  check_error([&] { function.eval({matrix, gc::scalar(300L)}); }, {"out of range"});
  CHECK(regions == 2);
}
