// Finding a value by its name.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace gradcut::ir {

/// A flat hash table of ids. It holds no strings, so copying it, as every pass pipeline does
/// several times, is one memcpy. An entry whose value has been renamed is harmless, and is never
/// removed.
class NameIndex {
 public:
  /// `name_of(id)` gives an id's present name.
  template <class NameOf>
  std::optional<std::uint32_t> find(std::string_view name, const NameOf& name_of) const {
    if (entries_.empty()) return std::nullopt;
    const std::uint32_t hash = hash_of(name);
    for (std::size_t at = hash & mask(); entries_[at].id != vacant; at = (at + 1) & mask()) {
      if (entries_[at].hash == hash && name_of(entries_[at].id) == name) return entries_[at].id;
    }
    return std::nullopt;
  }

  void add(std::string_view name, std::uint32_t id) {
    if (2 * ++count_ > entries_.size()) {
      const std::size_t size = std::max<std::size_t>(16, 2 * entries_.size());
      for (const Entry& entry : std::exchange(entries_, std::vector<Entry>(size))) {
        if (entry.id != vacant) place(entry);
      }
    }
    place({hash_of(name), id});
  }

 private:
  static constexpr std::uint32_t vacant = std::numeric_limits<std::uint32_t>::max();
  struct Entry {
    std::uint32_t hash = 0;
    std::uint32_t id = vacant;
  };

  static std::uint32_t hash_of(std::string_view name) {
    return static_cast<std::uint32_t>(std::hash<std::string_view>{}(name));
  }
  std::size_t mask() const { return entries_.size() - 1; }

  void place(const Entry& entry) {
    std::size_t at = entry.hash & mask();
    while (entries_[at].id != vacant) at = (at + 1) & mask();
    entries_[at] = entry;
  }

  std::vector<Entry> entries_;
  std::size_t count_ = 0;
};

}  // namespace gradcut::ir
