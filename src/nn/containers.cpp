#include "gradcut/nn/containers.hpp"

#include <algorithm>
#include <numeric>

#include "gradcut/error.hpp"
#include "nn/access.hpp"

namespace gradcut::nn {

std::vector<std::string> Container::keys() const {
  std::vector<std::string> names;
  names.reserve(size());
  for (const Child& entry : children_) names.push_back(entry.name);
  return names;
}

bool Container::contains(const std::string& key) const {
  return std::ranges::count(entries(), key, &Child::name) > 0;
}

bool Container::contains(const Module& module) const {
  return std::ranges::any_of(entries(),
                             [&](const Child& entry) { return entry.module.get() == &module; });
}

std::size_t Container::position(std::int64_t index) const {
  const std::int64_t count = std::ssize(children_);
  if (index < -count || index >= count) {
    throw Error(detail::ModuleAccess::describe(*this) + " has no item " + std::to_string(index) +
                ": it has " + std::to_string(count));
  }
  return static_cast<std::size_t>(index < 0 ? index + count : index);
}

void Container::erase_at(std::size_t position, bool renumber) {
  const std::shared_ptr<Module> module = children_[position].module;
  children_.erase(children_.begin() + static_cast<std::ptrdiff_t>(position));
  if (!contains(*module)) release(*module);
  for (std::size_t i = 0; renumber && i < size(); ++i) children_[i].name = std::to_string(i);
  revision_.change();
}

void Container::share(Container& other, std::int64_t start, std::int64_t stop, std::int64_t step,
                      bool renumber) const {
  std::vector<std::int64_t> positions(size());
  std::iota(positions.begin(), positions.end(), 0);
  for (const std::int64_t i :
       tensor(positions).slice(0, start, stop, step).to_vector<std::int64_t>()) {
    other.adopt(renumber ? other.next_key() : children_[i].name, children_[i].module);
  }
}

std::string Container::next_key() const {
  std::size_t number = size();
  while (contains(std::to_string(number))) ++number;
  return std::to_string(number);
}

ModuleList ModuleList::slice(std::int64_t start, std::int64_t stop, std::int64_t step) const {
  ModuleList part;
  share(part, start, stop, step, true);
  return part;
}

Sequential Sequential::slice(std::int64_t start, std::int64_t stop, std::int64_t step) const {
  Sequential part;
  share(part, start, stop, step, false);
  return part;
}

Value Sequential::forward(Value x) {
  for (Module& module : *this) x = module(x);
  return x;
}

void ModuleDict::erase(const std::string& key) {
  const std::vector<std::string> names = keys();
  const auto found = std::ranges::find(names, key);
  if (found == names.end())
    throw Error(detail::ModuleAccess::describe(*this) + " has no key " + key);
  erase_at(found - names.begin(), false);
}

}  // namespace gradcut::nn
