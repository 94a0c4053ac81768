// Comparing and naming attributes.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "gradcut/attributes.hpp"

namespace gradcut::ir {

/// The name of each alternative of Attribute, in messages and in files.
inline constexpr std::array<std::string_view, std::variant_size_v<Attribute>> attribute_kinds{
    "bool", "int", "float", "string", "ints", "shape", "dtype", "tensor", "block"};

/// Whether two sets of attributes are bitwise equal. Blocks are equal only if they are one object.
bool identical(const Attributes& a, const Attributes& b);
/// A hash that agrees with `identical`.
std::size_t hash_of(const Attributes& attributes);

constexpr std::size_t mix_hash(std::size_t hash, std::size_t value) {
  return (hash ^ value) * 0x9E3779B97F4A7C15ULL + (hash >> 29);
}

}  // namespace gradcut::ir
