#include "base/memory_limit.hpp"

#include <atomic>
#include <cstdint>

#include "base/fail.hpp"
#include "base/os/machine.hpp"

namespace gradcut {
namespace {

std::size_t machine_limit() {
  const std::optional<std::size_t> bytes = os::usable_memory_bytes();
  if (!bytes) return PTRDIFF_MAX;
  return *bytes - *bytes / 16;  // the system and the rest of the process need some too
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
