#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <source_location>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "gradcut/detail/inner.hpp"
#include "gradcut/tensor.hpp"
#include "gradcut/type.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

class Index;

/// A named, typed value of one program: an input, a parameter or the result of an op.
class Value {
 public:
  /// An undefined value, such as an absent seed or gradient.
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

  /// The elements, if they are known while the program is built, and otherwise an undefined tensor.
  /// Host code can branch on them.
  Tensor known() const;

  /// Indexing, as in PyTorch: `x[-1]`, `x[{gc::all, gc::Slice(0, 8, 2), gc::new_axis, rows}]`.
  Value operator[](const Index& index) const;
  Value operator[](std::initializer_list<Index> indices) const;
  Value operator[](std::span<const Index> indices) const;

  template <class T = void>
  explicit operator bool() const {
    static_assert(!std::is_void_v<T>,
                  "a Value has no truth value while the program is being built: use where() "
                  "or cond()");
    return false;
  }

 private:
  friend class ir::Graph;
  Value(std::shared_ptr<ir::Graph> graph, std::uint32_t id) : graph_(std::move(graph)), id_(id) {}

  std::shared_ptr<ir::Graph> graph_;
  std::uint32_t id_ = 0;
};

/// The operands or results of an op that has several.
using Values = std::vector<Value>;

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
  /// Takes anything that converts to a Value, such as a module's Parameter.
  template <class T>
    requires requires(const T& other) { other.operator Value(); }
  Operand(const T& other, std::source_location where = std::source_location::current())
      : content_(other.operator Value()), where_(where) {}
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
#pragma GCC visibility pop
