// Linux grants more memory than it has, and kills the process that then uses it. So all that
// `allocate` hands out is counted against what the machine has.
#pragma once

#include <cstddef>
#include <string>

namespace gradcut {

/// The least limit of the control groups that the file `list` names, and of those above them, in
/// either version. It is the largest number if they have none.
std::size_t group_limit(const std::string& list, const std::string& mount);

/// Throws an Error that gives the sizes, unless so many more bytes would fit.
void require_memory(std::size_t bytes);

/// The same, and they count until they are given back.
void take_memory(std::size_t bytes);
void give_memory_back(std::size_t bytes) noexcept;

std::size_t memory_taken();
/// Stands in for a smaller machine, in tests. Returns the limit from before.
std::size_t set_memory_limit(std::size_t bytes);

}  // namespace gradcut
