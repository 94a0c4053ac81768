#include "data/classes.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "data/cells.hpp"

namespace gradcut::data {
namespace {

/// With this many letters in both cases, the classes are taken for an alphabet, and not for typos.
constexpr std::size_t alphabet_pairs = 10;

/// A key that is equal for `oak`, `Oak` and `oak.`, and for `1`, `1.0` and `TRUE`.
std::string class_key(std::string_view label) {
  if (const std::optional<bool> truth = truth_in(label)) return *truth ? "1" : "0";
  if (const std::optional<double> number = number_in(label)) return fmt::format("{}", *number);
  std::string key = normalised_name(label);
  if (key.size() > 2 && key.ends_with('.') && !key.ends_with("..")) key.pop_back();
  return key;
}

bool is_one_character(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; }) == 1;
}

/// A label with `?` for each letter that is not ASCII. Unicode can write an accented letter as one
/// character, or as a plain one and a combining accent, and both have the same ASCII skeleton.
struct AsciiSkeleton {
  explicit AsciiSkeleton(std::string_view label) {
    for (; !label.empty(); label.remove_prefix(1)) {
      const auto byte = static_cast<unsigned char>(label[0]);
      // The combining marks tested are U+0300 to U+033F, and the two voicing marks of Japanese.
      const bool combines =
          byte == 0xCC || label.starts_with("\u3099") || label.starts_with("\u309A");
      if (combines && !text.empty()) {
        text.back() = '?';
        is_decomposed = true;
      } else if ((byte & 0xC0) != 0x80) {
        text += byte < 0x80 ? label[0] : '?';
      }
    }
  }

  std::string text;
  bool is_decomposed = false;
};

/// A hint for a label that is none of the classes.
std::string hint_for(const std::string& label, const Classes& classes) {
  const AsciiSkeleton own(label);
  const auto twin = std::ranges::find_if(classes, [&](const std::string& name) {
    const AsciiSkeleton other(name);
    return other.text == own.text && other.is_decomposed != own.is_decomposed;
  });
  if (twin == classes.end()) return suggestion(label, classes);
  return fmt::format(
      "; {} encodes its accents differently: normalise the text to Unicode's form {}",
      printable(*twin), own.is_decomposed ? "NFC" : "NFD");
}

}  // namespace

LabelEncoder::LabelEncoder(Classes known)
    : known_(std::move(known)), known_index_(known_, class_key) {}

std::int64_t LabelEncoder::encode(std::string_view label,
                                  const std::function<std::string()>& place) {
  if (const auto seen = numbers_.find(label); seen != numbers_.end()) return seen->second;
  const std::string text(label);
  if (is_missing(text) && (text.empty() || std::ranges::count(known_, text) == 0))
    fail("{} has no value{}", place(), text.empty() ? "" : ", but " + text);
  const std::int64_t number = known_.empty() ? new_class(text, place) : known_class(text, place);
  return numbers_[text] = number;
}

std::int64_t LabelEncoder::known_class(const std::string& label,
                                       const std::function<std::string()>& place) const {
  const std::vector<std::size_t>& found = known_index_.find(label);
  if (found.empty()) {
    fail("{} has {}, which is not among the known classes: {}{}", place(), printable(label),
         listed(known_), hint_for(label, known_));
  }
  if (found.size() > 1) {
    fail("{} has {}, which could be the class {} or {}", place(), printable(label),
         printable(known_[found[0]]), printable(known_[found[1]]));
  }
  return static_cast<std::int64_t>(found[0]);
}

std::int64_t LabelEncoder::new_class(const std::string& label,
                                     const std::function<std::string()>& place) {
  if (const auto [other, is_new] = spellings_.emplace(class_key(label), label); !is_new) {
    const std::string doubt = fmt::format(
        "{} has {}, but an earlier row has {}: spell them alike, or use numbers if they are two "
        "classes",
        place(), printable(label), printable(other->second));
    if (!is_one_character(label) || !is_one_character(other->second)) throw Error(doubt);
    if (letter_pairs_++ == 0) letter_doubt_ = doubt;
  }
  if (const AsciiSkeleton skeleton(label); skeleton.text != label) {
    (skeleton.is_decomposed ? decomposed_ : composed_).emplace(skeleton.text, label);
    const auto& others = skeleton.is_decomposed ? composed_ : decomposed_;
    if (const auto other = others.find(skeleton.text); other != others.end()) {
      fail(
          "{} has {}, and an earlier row has {}, but only one has its accents as characters of "
          "their own: "
          "normalise the text to Unicode's form NFC",
          place(), printable(label), printable(other->second));
    }
  }
  return std::ssize(numbers_);
}

Classes LabelEncoder::finish(std::span<std::int64_t> numbers) const {
  if (!known_.empty()) return known_;
  if (letter_pairs_ > 0 && letter_pairs_ < alphabet_pairs) throw Error(letter_doubt_);
  Classes sorted;
  std::vector<std::int64_t> moved_to(numbers_.size());
  for (const auto& [label, number] : numbers_) {
    moved_to[number] = std::ssize(sorted);
    sorted.push_back(label);
  }
  for (std::int64_t& number : numbers) number = moved_to[number];
  return sorted;
}

bool has_numeric_class(const Classes& classes) {
  return std::ranges::any_of(
      classes, [](const std::string& name) { return is_meant_as_number(name) || truth_in(name); });
}

}  // namespace gradcut::data
