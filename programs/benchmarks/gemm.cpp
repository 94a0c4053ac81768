// Times the three GEMMs of training against oneDNN and OpenBLAS, which are loaded at run time.
// gradcut's time is that of a whole call of a Function, and every library uses all cores.
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <thread>

#include "benchmarks/timing.hpp"
#include "gradcut/gradcut.hpp"

namespace {

namespace gc = gradcut;
using Index = std::int64_t;

/// A linear layer. Its forward GEMM is NT, its input's gradient is NN, and its weight's gradient is
/// TN.
struct Layer {
  Index rows;
  Index inputs;
  Index outputs;
};
constexpr auto layers = std::to_array<Layer>({{1, 768, 768},
                                              {8, 1024, 1024},
                                              {32, 64, 64},
                                              {32, 156, 512},
                                              {64, 3136, 128},
                                              {100, 333, 257},
                                              {128, 512, 10},
                                              {128, 784, 512},
                                              {512, 512, 512},
                                              {1024, 64, 64},
                                              {1024, 128, 512},
                                              {1024, 768, 3072},
                                              {4096, 64, 1},
                                              {12544, 288, 64}});

struct Problem {
  bool turns_a;
  bool turns_b;
  Index m;
  Index n;
  Index k;
};

template <class Function>
Function* load(const char* library, const char* symbol) {
  void* const handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return handle == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle, symbol));
}

using Dnnl = int(char, char, Index, Index, Index, float, const float*, Index, const float*, Index,
                 float, float*, Index);
using Blas = void(int, int, int, int, int, int, float, const float*, int, const float*, int, float,
                  float*, int);

/// The GFLOP/s of gradcut, oneDNN and OpenBLAS, each as the median of some rounds.
std::array<double, 3> measure(const Problem& problem, Dnnl* dnnl, Blas* blas, int rounds) {
  const auto [turns_a, turns_b, m, n, k] = problem;
  gc::Random random(1);
  const std::vector inputs{random.normal(turns_a ? gc::Sizes{k, m} : gc::Sizes{m, k}),
                           random.normal(turns_b ? gc::Sizes{n, k} : gc::Sizes{k, n})};
  const gc::Function ours(gc::trace(
      [&](const gc::Values& x) {
        return gc::matmul(problem.turns_a ? gc::transpose(x[0]) : x[0],
                          problem.turns_b ? gc::transpose(x[1]) : x[1]);
      },
      inputs));
  const float* const a = inputs[0].read<float>().data();
  const float* const b = inputs[1].read<float>().data();
  const Index a_stride = inputs[0].sizes()[1];
  const Index b_stride = inputs[1].sizes()[1];
  gc::Tensor result = gc::zeros({m, n});
  const auto written = result.write<float>();
  float* const c = written.data();
  const auto narrow = [](Index size) { return static_cast<int>(size); };
  const std::array<std::function<void()>, 3> contenders{
      [&] { ours.run(inputs); },
      [&] {
        dnnl(problem.turns_a ? 'T' : 'N', problem.turns_b ? 'T' : 'N', problem.m, problem.n,
             problem.k, 1, a, a_stride, b, b_stride, 0, c, problem.n);
      },
      [&] {
        constexpr int row_major = 101;
        constexpr int plain = 111;
        blas(row_major, plain + problem.turns_a, plain + problem.turns_b, narrow(problem.m),
             narrow(problem.n), narrow(problem.k), 1, a, narrow(a_stride), b, narrow(b_stride), 0,
             c, narrow(problem.n));
      }};

  const std::vector<float> expected = ours.run(inputs)[0].to_vector<float>();
  std::array<std::vector<double>, 3> rates;
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      rates[i].push_back(2e-9 * static_cast<double>(m * n * k) /
                         timing::median_seconds(0.08, contenders[i]));
      const auto is_near = [](float x, float y) { return std::abs(x - y) < 0.01; };
      if (i > 0 && !std::equal(expected.begin(), expected.end(), c, is_near))
        throw gc::Error("the products disagree");
      // Each library's threads spin for a while before they sleep, which would slow the next
      // library.
      std::this_thread::sleep_for(std::chrono::milliseconds(std::array{2, 30, 130}[i]));
    }
  }
  return {timing::median(rates[0]), timing::median(rates[1]), timing::median(rates[2])};
}

void compare(int rounds) {
  Dnnl* const dnnl = load<Dnnl>("libdnnl.so", "dnnl_sgemm");
  Blas* const blas = load<Blas>("libopenblas.so.0", "cblas_sgemm");
  if (dnnl == nullptr || blas == nullptr)
    throw gc::Error(
        "it needs libdnnl.so and libopenblas.so.0, which scripts/compare --gemm installs");
  fmt::print(
      "GFLOP/s. The ratio is ours over the better peer's.\n\n"
      "| Form | M x N x K | gradcut | oneDNN | OpenBLAS | Ratio |\n|---|---|---|---|---|---|\n");
  double logarithms = 0;
  for (const auto [rows, inputs, outputs] : layers) {
    for (const Problem& problem :
         {Problem{false, true, rows, outputs, inputs}, Problem{false, false, rows, inputs, outputs},
          Problem{true, false, outputs, inputs, rows}}) {
      const auto [ours, first, second] = measure(problem, dnnl, blas, rounds);
      const double ratio = ours / std::max(first, second);
      logarithms += std::log(ratio);
      fmt::print("| {}{} | {} x {} x {} | {:.1f} | {:.1f} | {:.1f} | {:.2f} |\n",
                 problem.turns_a ? 'T' : 'N', problem.turns_b ? 'T' : 'N', problem.m, problem.n,
                 problem.k, ours, first, second, ratio);
    }
  }
  fmt::print("\nGeometric mean of {}: {:.2f}\n", 3 * layers.size(),
             std::exp(logarithms / static_cast<double>(3 * layers.size())));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::string given = argc > 1 ? argv[1] : "3";
    if (argc > 2 || given.size() != 1 || given[0] < '1' || given[0] > '9') {
      std::cerr << "Usage: scripts/compare --gemm [ROUNDS], from 1 to 9; by default 3\n";
      return 2;
    }
    compare(given[0] - '0');
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
