#include "base/memory_limit.hpp"

#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "base/fail.hpp"

namespace gradcut {
namespace {

/// The largest number if the file is missing, or says `max`.
std::size_t number_in(const std::filesystem::path& path) {
  std::size_t number = 0;
  return std::ifstream(path) >> number ? number : SIZE_MAX;
}

std::size_t machine_limit() {
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return PTRDIFF_MAX;
  const std::size_t bytes =
      std::min<std::size_t>(machine.totalram * machine.mem_unit,
                            group_limit("/proc/self/cgroup", "/sys/fs/cgroup")) +
      machine.totalswap * machine.mem_unit;
  return bytes - bytes / 16;  // the system and the rest of the process need some too
}

std::atomic<std::size_t>& limit() {
  static std::atomic<std::size_t> bytes = machine_limit();
  return bytes;
}

std::atomic<std::size_t> taken = 0;

void require_beside(std::size_t before, std::size_t bytes) {
  const std::size_t most = limit().load(std::memory_order_relaxed);
  if (bytes > most || before > most - bytes)
    fail(
        "out of memory: cannot allocate {} bytes beside the {} in use, since this machine has room "
        "for {}",
        bytes, before, most);
}

}  // namespace

std::size_t group_limit(const std::string& list, const std::string& mount) {
  const std::filesystem::path root = mount;
  std::size_t limit = SIZE_MAX;
  std::ifstream groups(list);
  for (std::string line; std::getline(groups, line);) {
    const bool is_unified = line.starts_with("0::/");
    if (!is_unified && line.find(":memory:/") == std::string::npos) continue;
    for (std::filesystem::path group = line.substr(line.find('/') + 1);;
         group = group.parent_path()) {
      limit = std::min(limit,
                       number_in(is_unified ? root / group / "memory.max"
                                            : root / "memory" / group / "memory.limit_in_bytes"));
      if (!group.has_relative_path()) break;
    }
  }
  return limit;
}

void require_memory(std::size_t bytes) { require_beside(memory_taken(), bytes); }

void take_memory(std::size_t bytes) {
  std::size_t before = memory_taken();
  do {
    require_beside(before, bytes);
  } while (!taken.compare_exchange_weak(before, before + bytes, std::memory_order_relaxed));
}

void give_memory_back(std::size_t bytes) noexcept {
  taken.fetch_sub(bytes, std::memory_order_relaxed);
}

std::size_t memory_taken() { return taken.load(std::memory_order_relaxed); }

std::size_t set_memory_limit(std::size_t bytes) { return limit().exchange(bytes); }

}  // namespace gradcut
