// Linux grants more memory than it has, and kills the process that then uses it. So all that
// `allocate` hands out is counted against what the machine has.
#pragma once

#include <cstddef>

namespace gradcut {

/// Throws an Error that gives the sizes, unless so many more bytes would fit.
void require_memory(std::size_t bytes);

/// The same, and they count until they are given back.
void take_memory(std::size_t bytes);
void give_memory_back(std::size_t bytes) noexcept;

std::size_t memory_taken();
/// Stands in for a smaller machine, in tests. Returns the limit from before.
std::size_t set_memory_limit(std::size_t bytes);

}  // namespace gradcut
