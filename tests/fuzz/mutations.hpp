// Changes that keep a file's structure, and so get past its parser. They aim at the edges.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fuzz {

/// The same seed gives the same change. Bytes that have no known structure are changed as bytes.
std::string mutated(std::string_view target, std::string bytes, std::uint64_t seed);

}  // namespace fuzz
