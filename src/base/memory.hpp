// Aligned host memory.
#pragma once

#include <cstddef>
#include <memory>

namespace gradcut {

/// A cache line, and the widest vector.
inline constexpr std::size_t alignment = 64;

struct FreeAligned {
  void operator()(std::byte* memory) const;
};
using Memory = std::unique_ptr<std::byte, FreeAligned>;

/// Uninitialised, and never null. Throws an Error that gives the size if there is not enough.
Memory allocate(std::size_t bytes);
/// The same for memory that is seldom touched, and so does not count against the machine's.
Memory reserve(std::size_t bytes);

}  // namespace gradcut
