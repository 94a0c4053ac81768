// The library leaves its host's process as it found it. The first test must come first.
#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <cfenv>
#include <csignal>

#include "support/training.hpp"

namespace {

std::ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                       std::filesystem::directory_iterator());
}

/// Large enough to want all cores.
gc::Tensor heavy_call(const gc::Options& options = {}) {
  static const Tensors x{gc::Random(0).normal({256, 256})};
  return gradients_of(
      x,
      [](const Values& v) {
        return gc::sigmoid(gc::exp(gc::matmul(v[0], v[0]) * 3) * 0.3) + gc::sum(gc::sin(v[0]));
      },
      options)[0];
}

}  // namespace

TEST_CASE("it starts no thread beyond a limit: its own, an arena's, or the process's") {
  const std::ptrdiff_t before = thread_count();
  heavy_call({.threads = 1});
  const Problem problem(3000, false, 2000);
  gc::train(problem.objective(), problem.data(), {.batch = 1500, .options = {.threads = 1}});
  CHECK(thread_count() == before);
  {
    const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, 1);
    CHECK(gc::Function(gc::Program()).options().threads == 1);
    heavy_call();
  }
  // A Function that was made outside the arena runs inside it.
  const gc::Function wide(problem.model, {.threads = 8});
  tbb::task_arena(1).execute([&] {
    CHECK(gc::Function(gc::Program()).options().threads == 1);
    wide.run({problem.tensors.at("x")});
  });
  CHECK(thread_count() == before);
}

TEST_CASE(
    "the host's rounding and traps do not reach a call, and a call's flags do not reach the host") {
  const Tensors x{gc::Random(0).normal({256, 256})};
  const gc::Function function(
      program_of(x, [](const Values& v) { return gc::log(gc::exp(gc::matmul(v[0], v[0]) * 9)); }));
  const gc::Function fresh(function.program());
  const gc::Tensor usual = function.forward(x).tape.backward()[0];
  std::fenv_t original;
  std::fegetenv(&original);
  std::feclearexcept(FE_ALL_EXCEPT);
  std::fesetround(FE_UPWARD);
  feenableexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);
  const gc::Tensor found = fresh.forward(x).tape.backward()[0];
  const int rounding = std::fegetround();
  const int flags = std::fetestexcept(FE_ALL_EXCEPT);
  std::fesetenv(&original);
  CHECK(rounding == FE_UPWARD);
  CHECK(flags == 0);
  CHECK(same_bits(found, usual));
}

TEST_CASE("it installs no signal handler") {
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int number = 1; number < 32; ++number) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  const auto before = handlers();
  const TemporaryFolder folder;
  const Problem problem(100);
  gc::save(problem.model, folder / "model.onnx");
  gc::load(folder / "model.onnx");
  gc::train(problem.objective(), problem.data(), {.checkpoint = folder / "run"});
  CHECK((handlers() == before));
}
