#include "ir/attributes.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "base/storage.hpp"

namespace gradcut {

Attributes::Attributes(std::initializer_list<Entry> entries) {
  entries_.reserve(entries.size());
  for (const Entry& entry : entries) set(entry.first, entry.second);
}

void Attributes::set(std::string name, Attribute value) {
  const auto place = std::ranges::lower_bound(entries_, name, {}, &Entry::first);
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, std::move(name), std::move(value));
  }
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

void Attributes::refuse(std::string_view name, const Attribute* found, const Attribute& wanted) {
  if (found == nullptr) fail("the attribute {} is missing", name);
  fail("the attribute {} must be of kind {}, not {}", name, ir::attribute_kinds[wanted.index()],
       ir::attribute_kinds[found->index()]);
}

namespace ir {
namespace {

bool identical_entries(const Attributes::Entry& a, const Attributes::Entry& b) {
  if (a.first != b.first || a.second.index() != b.second.index()) return false;
  const auto equals_other = [&]<class T>(const T& value) {
    const T& other = std::get<T>(b.second);
    if constexpr (std::is_same_v<T, Tensor>) {
      return gradcut::identical(value, other);
    } else if constexpr (std::is_same_v<T, double>) {
      return std::bit_cast<std::uint64_t>(value) == std::bit_cast<std::uint64_t>(other);
    } else {
      return value == other;
    }
  };
  return std::visit(equals_other, a.second);
}

struct HashAttribute {
  template <class T>
  std::size_t operator()(const T& value) const {
    return std::hash<T>{}(value);
  }
  template <class T>
  std::size_t operator()(const std::vector<T>& items) const {
    std::size_t hash = items.size();
    for (const T& item : items) hash = mix_hash(hash, (*this)(item));
    return hash;
  }
  std::size_t operator()(const Dim& dim) const { return dim.is_static() ? dim.size() : 0; }
  std::size_t operator()(const Tensor& tensor) const {
    if (!tensor.defined() || tensor.count() == 0) return 0;
    const Tensor dense = tensor.contiguous();
    return (*this)(std::string_view(static_cast<const char*>(data_of(dense)), byte_count(dense)));
  }
};

}  // namespace

bool identical(const Attributes& a, const Attributes& b) {
  return std::ranges::equal(a, b, identical_entries);
}

std::size_t hash_of(const Attributes& attributes) {
  std::size_t hash = 0;
  for (const auto& entry : attributes)
    hash = mix_hash(hash, std::visit(HashAttribute{}, entry.second));
  return hash;
}

}  // namespace ir
}  // namespace gradcut
