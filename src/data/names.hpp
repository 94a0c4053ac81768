// The names of columns, tensors and classes: how they are compared, and what they suggest.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace gradcut::data {

using Names = std::vector<std::string>;

/// Without the spaces round it, no-break and zero-width ones included.
std::string_view trimmed(std::string_view text);

/// A key under which spellings of one name are equal. It is in lower case, has no padding, and has
/// one space for each run of spaces and underscores.
std::string folded(std::string_view name);

/// Finds names in constant time.
class NameIndex {
 public:
  using Key = std::string (*)(std::string_view);
  explicit NameIndex(const Names& names = {}, Key key = folded);

  /// The positions of the names that are spelled so, or else of those with the same key.
  const std::vector<std::size_t>& find(const std::string& name) const;

 private:
  Key key_;
  std::unordered_map<std::string, std::vector<std::size_t>> exact_;
  std::unordered_map<std::string, std::vector<std::size_t>> by_key_;
  std::vector<std::size_t> none_;
};

/// `labels`, `label`, `target`, `targets` or `y`.
bool is_usual_target(std::string_view name);

/// A name such as `id` or `index`, which says that the values only tell the rows apart.
bool is_row_id(std::string_view name);
/// A name such as `row` or `sample`, which is an id's only if its values count the rows.
bool is_counter(std::string_view name);
/// A name such as `user_id` or `PassengerId`, whose values may tell the rows apart or be
/// categories.
bool ends_in_id(std::string_view name);

/// The names for a message, and only the first and the last few of many.
std::string listed(const Names& names);

}  // namespace gradcut::data
