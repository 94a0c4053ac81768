// Linux overcommits memory, and kills the process that then uses it. So all that `allocate` hands
// out is counted against what the machine has.
#pragma once

#include <cstddef>

namespace gradcut {

/// Throws an Error that gives the sizes, unless so many more bytes would fit.
void require_memory(std::size_t bytes);

/// Checks as `require_memory` does, and counts the bytes as in use until `give_memory_back`.
void take_memory(std::size_t bytes);
void give_memory_back(std::size_t bytes) noexcept;

std::size_t memory_taken();
/// Lets a test imitate a smaller machine. It returns the previous limit.
std::size_t set_memory_limit(std::size_t bytes);

}  // namespace gradcut
