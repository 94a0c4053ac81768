#include "backend/cpu/machine.hpp"

#include <algorithm>
#include <array>

#include "backend/cpu/simd/targets.hpp"
#include "base/fail.hpp"
#include "base/os/machine.hpp"
#include "plan/bands.hpp"

#include <hwy/targets.h>

namespace gradcut::backend::cpu {
namespace {

struct IsaEntry {
  Isa isa;
  std::string_view name;
  std::int64_t target;
};

constexpr std::array<IsaEntry, 5> isas{{{Isa::avx512, "avx512", HWY_AVX3},
                                        {Isa::avx2, "avx2", HWY_AVX2},
                                        {Isa::sse4, "sse4", HWY_SSE4},
                                        {Isa::neon, "neon", HWY_NEON},
                                        {Isa::baseline, "baseline", HWY_STATIC_TARGET}}};

bool is_supported(const IsaEntry& entry) {
  static const std::int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;  // CPUID can be slow
  return entry.isa == Isa::baseline || (targets & entry.target) != 0;
}

Isa find_isa(std::string_view name) {
  for (const IsaEntry& entry : isas) {
    if (is_supported(entry) && (name.empty() || entry.name == name)) return entry.isa;
  }
  fail("this machine has no instruction set {}; it has {}", printable(name),
       join(supported_isas()));
}

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const IsaEntry& entry : isas) {
    if (is_supported(entry)) names.emplace_back(entry.name);
  }
  return names;
}

Machine::Machine(std::string_view isa_name, std::size_t thread_count, const FastPaths& allowed)
    : isa(find_isa(isa_name)),
      threads(thread_count),
      l1_bytes(os::cache_bytes(os::Cache::l1_data).value_or(std::size_t{32} << 10)),
      l2_bytes(os::cache_bytes(os::Cache::l2).value_or(std::size_t{512} << 10)),
      l3_bytes(os::cache_bytes(os::Cache::l3).value_or(std::size_t{8} << 20)),
      paths(allowed) {}

bool Machine::has_bfloat16_products() const {
  if (!paths.bfloat16_products) return false;
#if defined(__x86_64__)
  // The baseline emulates the instruction, so that the code around it is tested on every machine.
  return isa == Isa::baseline || (isa == Isa::avx512 && __builtin_cpu_supports("avx512bf16"));
#else
  return false;
#endif
}

std::size_t Machine::tasks_for(double nanoseconds) const {
  const double fitting =
      std::min(nanoseconds / plan::Capacity::shortest_task_ns, static_cast<double>(threads));
  return std::max<std::size_t>(static_cast<std::size_t>(fitting), 1);
}

}  // namespace gradcut::backend::cpu
