// One call of an op function: the program that it builds, and the line that it came from.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.hpp"
#include "gradcut/value.hpp"
#include "ir/graph.hpp"

namespace gradcut::ops {

/// While it lives, every op that is emitted records the caller's line.
class Site {
 public:
  /// The program is that of the first operand that is a Value, or else the current one.
  Site(std::string_view op, std::initializer_list<const Operand*> operands);
  Site(std::string_view op, const Operand& operand) : Site(op, {&operand}) {}
  Site(std::string_view op, const std::vector<Value>& operands, const std::source_location& where);

  Site(std::string_view op, const std::source_location& where) : Site(op, Operand(0, where)) {}

  ir::Graph& graph() const { return graph_; }

  /// An operand as a Value. A number becomes a constant of `boolean`, `i64` or `default_float()`.
  Value value(const Operand& operand) const;
  /// An operand as a Value of the given dtype.
  Value value(const Operand& operand, DType dtype) const;
  /// The same where the caller has asked for that dtype, so that the result is not weakly typed.
  Value cast(const Operand& operand, DType dtype) const;
  /// An operand as a Value, with integers and booleans taken to `default_float()`.
  Value real(const Operand& operand) const;
  /// The dtype of a float that is made from numbers, integers and booleans alone: `f64` in a
  /// program whose floats are all declared as `f64`, and otherwise `f32`.
  DType default_float() const;
  /// The dtype in which two operands meet. A number does not widen a Value of its own kind.
  DType common_dtype(const Operand& a, const Operand& b) const;

  /// An axis of a value of rank `rank`, counted from 0.
  std::int64_t axis(std::int64_t axis, std::size_t rank) const;
  /// The same for many, sorted. None means all.
  Ints axes(const Ints& axes, std::size_t rank) const;

  /// Emits the op that the site is named after, or another, and returns its first output.
  Value emit(const std::vector<Value>& operands, Attributes attributes = {}) const;
  Value emit(std::string_view op, const std::vector<Value>& operands,
             Attributes attributes = {}) const;
  std::vector<Value> emit_all(std::string_view op, const std::vector<Value>& operands,
                              Attributes attributes = {}) const;
  /// Emits an op defined by `add_shaped`, or its twin where the shape is not static.
  Value emit_shaped(std::string_view op, std::vector<Value> operands, const Value& like,
                    Attributes attributes = {}) const;
  Value constant(const Tensor& tensor) const;
  /// The int64 numbers below `count`.
  Value arange(const Dim& count) const { return emit("iota", {}, {{"shape", Shape{count}}}); }

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> text, Args&&... args) const {
    fail("{}: {}", describe(), fmt::format(text, std::forward<Args>(args)...));
  }

 private:
  std::string describe() const;
  DType natural_dtype(const Operand& operand) const;
  Value converted(const Operand& operand, DType dtype, bool is_weak) const;

  std::string_view op_;
  ir::Graph& graph_;
  /// No other op function, no pass and no importer is at work around it.
  bool is_outermost_;
  /// One of the operands is a float that is not weakly typed, or is a weakly typed `f64`.
  bool has_strong_float_ = false;
  bool has_weak_f64_ = false;
  ir::OriginScope origin_;
};

/// As in `x f32[32,784]`.
std::string describe(const Value& value);

/// The number that a value holds, if it is a constant of one element.
std::optional<double> constant_number(const Value& value);

/// float32 for the narrower floats, whose sums would overflow or lose precision; otherwise `dtype`.
DType accumulator_dtype(DType dtype);

}  // namespace gradcut::ops
