#pragma once

#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "gradcut/type.hpp"

namespace gradcut {

namespace ir {
class Graph;
}

/// A named, typed value of one program: an input, a parameter or the result of an op.
class Value {
 public:
  /// No value: an absent seed or gradient.
  Value() = default;

  bool defined() const { return graph_ != nullptr; }
  std::string name() const;
  Type type() const;
  DType dtype() const;
  Shape shape() const;
  std::size_t rank() const;
  /// One dim; a negative axis counts from the end.
  Dim dim(std::int64_t axis) const;

  /// Gives the value a name of your choice, which must be free, and returns it.
  Value named(const std::string& name) const;

  template <class T = void>
  explicit operator bool() const {
    static_assert(!std::is_void_v<T>,
                  "a Value has no truth value while the program is being built: use where()");
    return false;
  }

 private:
  friend class ir::Graph;
  Value(std::shared_ptr<ir::Graph> graph, std::uint32_t id) : graph_(std::move(graph)), id_(id) {}

  std::shared_ptr<ir::Graph> graph_;
  std::uint32_t id_ = 0;
};

/// What the op functions take: a Value, a C++ number or a Dim, with the line that it was written
/// on.
class Operand {
  template <class T>
  using Widened =
      std::conditional_t<std::is_same_v<T, bool>, bool,
                         std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>;

 public:
  using Content = std::variant<Value, bool, std::int64_t, double, Dim>;

  Operand(Value value, std::source_location where = std::source_location::current())
      : content_(std::move(value)), where_(where) {}
  Operand(Dim size, std::source_location where = std::source_location::current())
      : content_(std::move(size)), where_(where) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number, std::source_location where = std::source_location::current())
      : content_(static_cast<Widened<T>>(number)), where_(where) {}

  const Content& content() const { return content_; }
  const std::source_location& where() const { return where_; }

 private:
  Content content_;
  std::source_location where_;
};

}  // namespace gradcut
