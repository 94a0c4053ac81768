// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).
#pragma once

#include <array>
#include <cstdint>

namespace gradcut {

using PhiloxWords = std::array<std::uint32_t, 4>;

inline constexpr std::array<std::uint32_t, 2> philox_factors{0xD2511F53, 0xCD9E8D57};
/// What each round adds to the halves of the key.
inline constexpr std::array<std::uint32_t, 2> philox_steps{0x9E3779B9, 0xBB67AE85};

/// 128 random bits that depend on the key and the two halves of the counter alone.
constexpr PhiloxWords philox(std::uint64_t key, std::uint64_t low, std::uint64_t high) {
  const auto lower = [](std::uint64_t word) { return static_cast<std::uint32_t>(word); };
  const auto upper = [](std::uint64_t word) { return static_cast<std::uint32_t>(word >> 32); };
  PhiloxWords words{lower(low), upper(low), lower(high), upper(high)};
  std::uint32_t key0 = lower(key);
  std::uint32_t key1 = upper(key);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{philox_factors[0]} * words[0];
    const std::uint64_t second = std::uint64_t{philox_factors[1]} * words[2];
    words = {upper(second) ^ words[1] ^ key0, lower(second), upper(first) ^ words[3] ^ key1,
             lower(first)};
    key0 += philox_steps[0];
    key1 += philox_steps[1];
  }
  return words;
}

constexpr std::uint64_t first_64_bits(const PhiloxWords& words) {
  return std::uint64_t{words[1]} << 32 | words[0];
}

}  // namespace gradcut
