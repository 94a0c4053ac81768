#include "ir/typed_attributes.hpp"

#include "base/fail.hpp"
#include "gradcut/ops.hpp"

namespace gradcut::attr {
namespace {

constexpr auto combine_words = stored_as("replace", "add", "multiply", "max", "min");
constexpr auto rounding_words = stored_as("nearest_even", "toward_zero", "away_from_zero");

}  // namespace

std::string_view to_word(Combine combine) {
  return combine_words.at(static_cast<std::size_t>(combine));
}

std::string_view to_word(Rounding rounding) {
  return rounding_words.at(static_cast<std::size_t>(rounding));
}

Combine parse_combine(const std::string& word) {
  const auto* found = std::ranges::find(combine_words, word);
  if (found == combine_words.end())
    fail("cannot combine by {}: choose replace, add, multiply, max or min", printable(word));
  return static_cast<Combine>(found - combine_words.begin());
}

Rounding parse_rounding(const std::string& word) {
  const auto* found = std::ranges::find(rounding_words, word);
  if (found == rounding_words.end()) {
    fail("the rounding must be one of {}, not {}", join(rounding_words, ", ", printable),
         printable(word));
  }
  return static_cast<Rounding>(found - rounding_words.begin());
}

}  // namespace gradcut::attr
