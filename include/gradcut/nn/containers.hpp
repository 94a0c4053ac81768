#pragma once

#include <cstddef>
#include <iterator>

#include "gradcut/nn/module.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

/// The base class of ModuleList, Sequential and ModuleDict. Iterating gives the modules.
class Container : public Layer {
 public:
  /// Goes over the modules in order.
  class Iterator {
   public:
    using difference_type = std::ptrdiff_t;
    using value_type = Module;

    explicit Iterator(const Child* child = nullptr) : child_(child) {}
    Module& operator*() const { return *child_->module; }
    Iterator& operator++() { return *this = Iterator(child_ + 1); }
    Iterator operator++(int) { return Iterator(child_++); }
    bool operator==(const Iterator& other) const = default;

   private:
    const Child* child_;
  };

  std::size_t size() const { return entries().size(); }
  bool empty() const { return entries().empty(); }
  Iterator begin() const { return Iterator(entries().data()); }
  Iterator end() const { return Iterator(entries().data() + size()); }
  std::vector<std::string> keys() const;
  bool contains(const std::string& key) const;
  bool contains(const Module& module) const;

 protected:
  /// A negative index counts from the end.
  std::size_t position(std::int64_t index) const;
  Module& at(std::size_t position) const { return *entries()[position].module; }
  void erase_at(std::size_t position, bool renumber);
  /// Adds the modules of Python's `start:stop:step` to another container, under their keys or anew.
  void share(Container& other, std::int64_t start, std::int64_t stop, std::int64_t step,
             bool renumber) const;
  /// The smallest number, from `size()` on, that is not yet a key.
  std::string next_key() const;
};

/// Modules under the keys 0, 1, 2 and so on. It takes each module by value or as a shared_ptr.
class ModuleList : public Container {
 public:
  ModuleList() = default;
  template <class... Modules>
  explicit ModuleList(Modules... modules) {
    (push_back(std::move(modules)), ...);
  }

  template <class T>
  auto& push_back(T module) {
    return add(next_key(), std::move(module));
  }
  /// Removes a module, and renumbers the modules after it.
  void erase(std::int64_t index) { erase_at(position(index), true); }
  Module& operator[](std::int64_t index) const { return at(position(index)); }
  /// Returns a list that shares the chosen modules.
  ModuleList slice(std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
};

/// Calls its modules in order, each on the first output of the one before.
class Sequential : public ModuleList {
 public:
  Sequential() = default;
  template <class... Modules>
  explicit Sequential(Modules... modules) {
    (push_back(std::move(modules)), ...);
  }

  /// Returns a Sequential that shares the chosen modules, which keep their keys.
  Sequential slice(std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;

 protected:
  Value forward(Value x) override;
};

/// Modules under names, in the order that they were inserted.
class ModuleDict : public Container {
 public:
  template <class T>
  auto& insert(const std::string& key, T module) {
    return add(key, std::move(module));
  }
  void erase(const std::string& key);
  Module& operator[](const std::string& key) const { return child(key); }
};

}  // namespace gradcut::nn
#pragma GCC visibility pop
