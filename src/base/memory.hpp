// Aligned host memory.
#pragma once

#include <cstddef>
#include <memory>

namespace gradcut {

/// The size of a cache line, and of the widest SIMD vector.
inline constexpr std::size_t alignment = 64;

struct FreeAligned {
  void operator()(std::byte* memory) const;
};
using Memory = std::unique_ptr<std::byte, FreeAligned>;

/// Allocates uninitialised memory, and never returns null. If there is not enough, it throws an
/// Error that gives the size.
Memory allocate(std::size_t bytes);
/// Allocates memory that is seldom touched, and so does not count against the memory limit.
Memory reserve(std::size_t bytes);

}  // namespace gradcut
