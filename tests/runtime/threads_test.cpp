// Many callers of one Function. With GRADCUT_TEST_SERIAL_KERNELS set, kernels stay on the calling
// thread, which is how these run under ThreadSanitizer: the system's TBB is not instrumented.
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>
#include <thread>

#include "support/support.hpp"

namespace {

constexpr int callers = 6;

gc::Options options() {
  return {.threads = std::getenv("GRADCUT_TEST_SERIAL_KERNELS") != nullptr ? 1 : 2};
}

void on_each_caller(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(callers);
  for (int caller = 0; caller < callers; ++caller) threads.emplace_back(work, caller);
}

gc::Program layer() {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 128});
  const gc::Value w = program.parameter("w", gc::Random(0).normal({128, 128}, 0.1));
  program.output("loss", gc::sum(gc::tanh(gc::matmul(gc::tanh(gc::matmul(x, w)), w))));
  return program;
}

}  // namespace

TEST_CASE("many threads call one Function while its plans are made and evicted") {
  Tensors inputs;
  Tensors expected;
  for (std::int64_t i = 0; i < 5; ++i) {
    inputs.push_back(gc::Random(i).normal({1 + 20 * i, 128}));
    expected.push_back(
        gc::Function(layer(), options()).forward({inputs.back()}).tape.backward()["w"]);
  }
  gc::Options small = options();
  small.max_plans = 3;
  const gc::Function f(layer(), small);
  std::atomic<int> wrong = 0;
  on_each_caller([&](int caller) {
    for (int call = 0; call < 40; ++call) {
      const std::size_t i = (caller + call / 4) % inputs.size();
      auto [outputs, tape] = f.forward({inputs[i]});
      if (!same_bits(f.eval({inputs[i]})[0], outputs[0]) ||
          !same_bits(tape.backward()["w"], expected[i]))
        ++wrong;
    }
  });
  CHECK(wrong == 0);
  CHECK(f.statistics().scopes_leased == 0);
}

TEST_CASE("threads that miss together share one plan") {
  const gc::Function f(layer(), options());
  on_each_caller([&](int) { f.forward({gc::ones({3, 128})}); });
  CHECK(f.statistics().misses == 1);
  CHECK(f.statistics().hits == callers - 1);
}

TEST_CASE("tapes and results pass from thread to thread") {
  const gc::Function f(layer(), options());
  const Tensors x{gc::Random(1).normal({4, 128})};
  const gc::Tensor loss = f.run(x)[0];
  const gc::Tensor expected = f.forward(x).tape.backward()["x"];
  std::mutex mutex;
  gc::Forward waiting = f.forward(x);
  std::atomic<int> wrong = 0;
  on_each_caller([&](int) {
    for (int call = 0; call < 100; ++call) {
      gc::Forward mine = f.forward(x);
      {
        const std::scoped_lock lock(mutex);
        std::swap(mine, waiting);
      }
      if (!same_bits(mine.tape.backward()["x"], expected) || !same_bits(mine.outputs[0], loss))
        ++wrong;
    }
  });
  CHECK(wrong == 0);
}

TEST_CASE("updates from many threads are never lost or torn, and each call draws its own numbers") {
  gc::Program program;
  const gc::Value counts = program.buffer("counts", gc::zeros({5000}));
  program.update(counts, counts + 1);
  program.output("spread", gc::max(counts) - gc::min(counts));
  program.output("noise", gc::uniform_like(program.constant(gc::zeros({4}))));
  gc::Function f(program, options());
  std::mutex mutex;
  std::set<std::vector<float>> draws;
  std::atomic<int> torn = 0;
  on_each_caller([&](int) {
    for (int call = 0; call < 100; ++call) {
      const gc::Results results = f.run();
      if (results["spread"].item() != 0 || f.eval()["spread"].item() != 0) ++torn;
      f.set_state("counts", f.state("counts"));
      const std::scoped_lock lock(mutex);
      draws.insert(results["noise"].to_vector());
    }
  });
  CHECK(torn == 0);
  CHECK(same_bits(f.state("counts"), gc::full({5000}, 100 * callers)));
  CHECK(draws.size() == 100 * callers);
}
