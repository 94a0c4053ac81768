// Encodes text labels as class indices.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>

#include "data/names.hpp"
#include "gradcut/data.hpp"

namespace gradcut::data {

/// Assigns class indices to the labels of one column or array.
class LabelEncoder {
 public:
  /// If classes are known, a label must be one of them, in any letter case. Otherwise each new
  /// label is a class, and two labels that look like spellings of the same class are an error.
  explicit LabelEncoder(Classes known);

  /// Returns the label's class index. `place` says where the label is, for errors.
  std::int64_t encode(std::string_view label, const std::function<std::string()>& place);

  /// Returns the classes. New classes are sorted, and `numbers`, which `encode` gave, are remapped.
  Classes finish(std::span<std::int64_t> numbers) const;

 private:
  std::int64_t known_class(const std::string& label,
                           const std::function<std::string()>& place) const;
  std::int64_t new_class(const std::string& label, const std::function<std::string()>& place);

  Classes known_;
  NameIndex known_index_;
  std::map<std::string, std::int64_t, std::less<>> numbers_;
  /// The first spelling of each new class, by its key.
  std::unordered_map<std::string, std::string> spellings_;
  /// The first spellings by their ASCII skeletons, for labels with and without combining accents.
  std::unordered_map<std::string, std::string> decomposed_;
  std::unordered_map<std::string, std::string> composed_;
  /// The number of letters that have occurred in both cases, and the error about the first of them.
  std::size_t letter_pairs_ = 0;
  std::string letter_doubt_;
};

/// Whether a class could be taken for a number, so that numbers in its column are labels too.
bool has_numeric_class(const Classes& classes);

}  // namespace gradcut::data
