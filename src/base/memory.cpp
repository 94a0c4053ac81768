#include "base/memory.hpp"

#include <sys/mman.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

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

// Memory is aligned by hand, and the byte before it says by how much. glibc's own aligned
// allocation cannot reuse a freed block for another of the same size, so a loop's heap would grow
// without end.

void FreeAligned::operator()(std::byte* memory) const {
  ::operator delete(memory - std::to_integer<std::size_t>(memory[-1]));
}

Memory allocate(std::size_t bytes) {
  void* const block =
      bytes > PTRDIFF_MAX - alignment ? nullptr : ::operator new(bytes + alignment, std::nothrow);
  if (block == nullptr) fail("out of memory: cannot allocate {} bytes", bytes);
  const std::size_t skipped = alignment - reinterpret_cast<std::uintptr_t>(block) % alignment;
  std::byte* const memory = static_cast<std::byte*>(block) + skipped;
  memory[-1] = static_cast<std::byte>(skipped);
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(memory + bytes, alignment - skipped);
#endif
  ask_for_huge_pages(memory, bytes);
  return Memory(memory);
}

}  // namespace gradcut
