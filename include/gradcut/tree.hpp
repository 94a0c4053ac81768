#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gradcut/error.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// A leaf of a tree that is not a tensor. It keeps the value that it had when the program was
/// built.
using Literal = std::variant<bool, std::int64_t, double, std::string>;

/// Lists and string-keyed maps, nested to any depth, whose leaves are a T, a literal or absent.
template <class T>
class Tree {
 public:
  using List = std::vector<Tree>;
  using Map = std::map<std::string, Tree>;

  /// An absent entry.
  Tree() = default;
  Tree(T leaf) : node_(std::move(leaf)) {}
  Tree(Literal literal) : node_(std::move(literal)) {}
  static Tree list(List items) { return Tree(std::in_place, std::move(items)); }
  static Tree map(Map entries) { return Tree(std::in_place, std::move(entries)); }

  bool is_absent() const { return std::holds_alternative<std::monostate>(node_); }
  bool is_leaf() const { return std::holds_alternative<T>(node_); }
  bool is_literal() const { return std::holds_alternative<Literal>(node_); }
  bool is_list() const { return std::holds_alternative<List>(node_); }
  bool is_map() const { return std::holds_alternative<Map>(node_); }

  /// The four accessors below throw if the entry is of another kind.
  const T& leaf() const { return as<T>("a leaf"); }
  const Literal& literal() const { return as<Literal>("a literal"); }
  const List& items() const { return as<List>("a list"); }
  const Map& entries() const { return as<Map>("a map"); }

  const Tree& operator[](std::size_t index) const {
    if (index >= items().size()) {
      throw Error("no item " + std::to_string(index) + " in a list of " +
                  std::to_string(items().size()));
    }
    return items()[index];
  }
  const Tree& operator[](const std::string& key) const {
    const auto found = entries().find(key);
    if (found == entries().end()) throw Error("the map has no key '" + key + "'");
    return found->second;
  }

  /// Returns a tree of the same nesting, with `convert(path, leaf)`, a U or a Tree<U>, for each
  /// leaf. A path joins keys and indices with dots, starting from `path`.
  template <class U, class Convert>
  Tree<U> transform(const std::string& path, const Convert& convert) const {
    if (is_leaf()) return Tree<U>(convert(path, leaf()));
    if (is_literal()) return Tree<U>(literal());
    const std::string prefix = path.empty() ? path : path + ".";
    if (is_list()) {
      typename Tree<U>::List converted;
      for (const Tree& item : items()) {
        const std::string index = std::to_string(converted.size());
        converted.push_back(item.template transform<U>(prefix + index, convert));
      }
      return Tree<U>::list(std::move(converted));
    }
    if (is_map()) {
      typename Tree<U>::Map converted;
      for (const auto& [key, entry] : entries()) {
        converted.emplace(key, entry.template transform<U>(prefix + key, convert));
      }
      return Tree<U>::map(std::move(converted));
    }
    return {};
  }

 private:
  template <class Children>
  Tree(std::in_place_t /*tag*/, Children children) : node_(std::move(children)) {}

  template <class Kind>
  const Kind& as(const char* kind) const {
    if (const Kind* found = std::get_if<Kind>(&node_)) return *found;
    throw Error(std::string("this entry of the tree is not ") + kind);
  }

  std::variant<std::monostate, T, Literal, List, Map> node_;
};

}  // namespace gradcut
#pragma GCC visibility pop
