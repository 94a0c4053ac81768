#include "ir/attributes.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "base/storage.hpp"

namespace gradcut {

namespace {

using Entries = std::vector<Attributes::Entry>;

void place(Entries& entries, std::string name, Attribute value) {
  const auto at = std::ranges::lower_bound(entries, name, {}, &Attributes::Entry::first);
  if (at != entries.end() && at->first == name) {
    at->second = std::move(value);
  } else {
    entries.emplace(at, std::move(name), std::move(value));
  }
}

}  // namespace

Attributes::Attributes(std::initializer_list<Entry> entries) {
  if (entries.size() == 0) return;
  Entries sorted;
  sorted.reserve(entries.size());
  for (const Entry& entry : entries) place(sorted, entry.first, entry.second);
  entries_ = std::make_shared<const Entries>(std::move(sorted));
}

void Attributes::set(std::string name, Attribute value) {
  Entries entries(begin(), end());
  place(entries, std::move(name), std::move(value));
  entries_ = std::make_shared<const Entries>(std::move(entries));
}

void Attributes::erase(std::string_view name) {
  if (find(name) == nullptr) return;
  Entries entries(begin(), end());
  std::erase_if(entries, [&](const Entry& entry) { return entry.first == name; });
  entries_ = std::make_shared<const Entries>(std::move(entries));
}

const Attribute* Attributes::find(std::string_view name) const {
  const Entry* found = std::ranges::find(*this, name, &Entry::first);
  return found == end() ? nullptr : &found->second;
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
