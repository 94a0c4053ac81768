#include "base/memory.hpp"

#include <sys/mman.h>
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

#include <cstdint>
#include <cstring>
#include <new>

#include "base/fail.hpp"
#include "base/memory_limit.hpp"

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

/// It lies just before the memory, which is aligned by hand: glibc's own aligned allocation cannot
/// reuse a freed block for another of the same size, so a loop's heap would grow without end.
struct Header {
  void* block;
  std::size_t counted;
};

Memory allocate_counting(std::size_t bytes, std::size_t counted) {
  constexpr std::size_t extra = alignment + sizeof(Header);
  take_memory(counted);
  void* const block =
      bytes > PTRDIFF_MAX - extra ? nullptr : ::operator new(bytes + extra, std::nothrow);
  if (block == nullptr) {
    give_memory_back(counted);
    fail("out of memory: cannot allocate {} bytes", bytes);
  }
  const std::size_t spare = (reinterpret_cast<std::uintptr_t>(block) + extra) % alignment;
  std::byte* const memory = static_cast<std::byte*>(block) + extra - spare;
  const Header header{block, counted};
  std::memcpy(memory - sizeof(header), &header, sizeof(header));
#ifdef ASAN_POISON_MEMORY_REGION
  ASAN_POISON_MEMORY_REGION(memory + bytes, spare);
#endif
  ask_for_huge_pages(memory, bytes);
  return Memory(memory);
}

}  // namespace

void FreeAligned::operator()(std::byte* memory) const {
  Header header{};
  std::memcpy(&header, memory - sizeof(header), sizeof(header));
  give_memory_back(header.counted);
  ::operator delete(header.block);
}

Memory allocate(std::size_t bytes) { return allocate_counting(bytes, bytes); }

Memory reserve(std::size_t bytes) { return allocate_counting(bytes, 0); }

}  // namespace gradcut
