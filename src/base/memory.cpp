#include "base/memory.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <new>

#include "base/fail.hpp"

namespace gradcut {
namespace {

/// Kernels stride through megabytes, which with small pages costs a miss of the TLB at each row.
/// It is advice, so a failure means nothing.
void ask_for_huge_pages([[maybe_unused]] std::byte* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t page = std::size_t{2} << 20;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(memory) % page;
  if (bytes >= skipped + page)
    madvise(memory + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
#endif
}

}  // namespace

void FreeAligned::operator()(std::byte* memory) const {
  ::operator delete(memory, std::align_val_t{alignment});
}

Memory allocate(std::size_t bytes) {
  void* memory = ::operator new(bytes, std::align_val_t{alignment}, std::nothrow);
  if (memory == nullptr) fail("out of memory: cannot allocate {} bytes", bytes);
  ask_for_huge_pages(static_cast<std::byte*>(memory), bytes);
  return Memory(static_cast<std::byte*>(memory));
}

}  // namespace gradcut
