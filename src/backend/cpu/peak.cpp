#include "backend/cpu/peak.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

#include "backend/cpu/simd/gemm.hpp"
#include "backend/threads.hpp"
#include "base/memory.hpp"

namespace gradcut::backend::cpu {
namespace {

/// The shortest time, over several tries, to run one task on each thread.
double best_seconds(const Machine& machine, int tries, Callback<std::size_t, std::size_t> task) {
  double best = std::numeric_limits<double>::infinity();
  Team::gather(machine.threads, true, [&](Team& team) {
    for (int i = 0; i < tries; ++i) {
      const auto start = std::chrono::steady_clock::now();
      team.run(machine.threads, task);
      best = std::min(
          best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  });
  return best;
}

}  // namespace

Peak measure_peak(const Machine& machine) {
  const GemmKernels<float>& gemm = gemm_kernels<float>(machine.isa);
  constexpr std::int64_t vectors = 12'000'000;
  const double computing =
      best_seconds(machine, 20, [&](std::size_t, std::size_t) { gemm.spin(vectors); });

  const std::size_t each = std::min(2 * machine.l3_bytes, std::size_t{256} << 20) / machine.threads;
  const Memory memory = allocate(2 * each * machine.threads);
  std::memset(memory.get(), 1, 2 * each * machine.threads);
  const double copying = best_seconds(machine, 4, [&](std::size_t, std::size_t task) {
    std::memcpy(memory.get() + 2 * task * each, memory.get() + (2 * task + 1) * each, each);
  });
  const auto threads = static_cast<double>(machine.threads);
  return {2 * threads * static_cast<double>(vectors * gemm.lanes) / computing,
          2 * threads * static_cast<double>(each) / copying};
}

}  // namespace gradcut::backend::cpu
