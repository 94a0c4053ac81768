// Names for enumerators, and readable formatting of amounts.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/fail.hpp"
#include "ir/print.hpp"

namespace gradcut::inspect {

using ir::word_for;
inline constexpr std::array<std::string_view, 5> role_words{"trained", "frozen", "buffer",
                                                            "constant", "tied"};
inline constexpr std::array<std::string_view, 7> fate_words{
    "saved", "held", "recomputed", "shape_only", "not_needed", "removed", "backward"};
inline constexpr std::array<std::string_view, 3> verdict_words{"passed", "failed", "skipped"};

/// Formats a number with an SI prefix, as in `12.3 MB`.
inline std::string amount(double number, std::string_view unit) {
  constexpr std::string_view prefixes = " kMGTPE";
  std::size_t power = 0;
  for (; number >= 999.5 && power + 1 < prefixes.size(); ++power) number /= 1000;
  const std::string suffix = std::string(power == 0 ? "" : prefixes.substr(power, 1)).append(unit);
  return fmt::format("{:.3g}{}{}", number, suffix.empty() ? "" : " ", suffix);
}
inline std::string bytes_text(std::size_t bytes) { return amount(static_cast<double>(bytes), "B"); }

}  // namespace gradcut::inspect
