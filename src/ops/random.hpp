// The Philox counters of the random ops, which every back end must use in the same way.
#pragma once

#include "gradcut/attributes.hpp"
#include "ir/op_attributes.hpp"

namespace gradcut::ops {

/// The low half of a counter holds the position in its low bits and the stream above them.
inline constexpr int position_bits = 40;

inline std::uint64_t first_counter(const Attributes& attributes) {
  return static_cast<std::uint64_t>(attr::get<attr::Stream>(attributes).stream) << position_bits;
}

}  // namespace gradcut::ops
