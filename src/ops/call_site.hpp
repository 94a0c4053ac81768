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

/// The name of the function that is being called, which begins its error messages.
struct FunctionName {
  FunctionName(const char* name) : text(name) {}
  FunctionName(std::string_view name) : text(name) {}
  FunctionName(ir::OpId op) : text(op.name()) {}
  template <class Struct>
  FunctionName(const ir::BuiltinOp<Struct>& op) : text(op.name) {}

  std::string_view text;
};

/// While a CallSite lives, every op that is emitted records the caller's line.
class CallSite {
 public:
  /// The program is that of the first operand that is a Value, or else the current one.
  CallSite(FunctionName op, std::initializer_list<const Operand*> operands);
  CallSite(FunctionName op, const Operand& operand) : CallSite(op, {&operand}) {}
  CallSite(FunctionName op, const std::vector<Value>& operands, const std::source_location& where);

  CallSite(FunctionName op, const std::source_location& where) : CallSite(op, Operand(0, where)) {}

  ir::Graph& graph() const { return graph_; }

  /// An operand as a Value. A number becomes a constant of `boolean`, `i64` or `default_float()`.
  Value value(const Operand& operand) const;
  /// An operand as a Value of the given dtype.
  Value value(const Operand& operand, DType dtype) const;
  /// An operand as a Value of a dtype that the user asked for, so the result is not weakly typed.
  Value cast(const Operand& operand, DType dtype) const;
  /// An operand as a Value, with integers and booleans taken to `default_float()`.
  Value real(const Operand& operand) const;
  /// The dtype of a float that is made from numbers, integers and booleans alone: `f64` in a
  /// program whose floats are all declared as `f64`, and otherwise `f32`.
  DType default_float() const;
  /// The promoted dtype of two operands. A number does not widen a Value of its own kind.
  DType common_dtype(const Operand& a, const Operand& b) const;

  /// An axis of a value of rank `rank`, counted from 0.
  std::int64_t axis(std::int64_t axis, std::size_t rank) const;
  /// Resolves several axes and sorts them. An empty list means all axes.
  Ints axes(const Ints& axes, std::size_t rank) const;

  /// Emits an op, and returns its first output.
  Value emit(const ir::BuiltinOp<>& op, const Values& operands) const {
    return emit_all(op, operands)[0];
  }
  template <class Struct>
  Value emit(const ir::BuiltinOp<Struct>& op, const Values& operands,
             const std::type_identity_t<Struct>& attributes) const {
    return emit_all(op, operands, attributes)[0];
  }
  /// Emits an op, and returns all of its outputs.
  Values emit_all(const ir::BuiltinOp<>& op, const Values& operands) const {
    return emit_record(ir::record_of(op), operands, {});
  }
  template <class Struct>
  Values emit_all(const ir::BuiltinOp<Struct>& op, const Values& operands,
                  const std::type_identity_t<Struct>& attributes) const {
    return emit_record(ir::record_of(op), operands, attr::store(attributes));
  }
  /// Emits an op that ends in `_like`, or its shaped form where the shape of `like` is static.
  Value emit_like(const ir::BuiltinOp<>& op, Values operands, const Value& like) const {
    return emit_like_record(ir::record_of(op), std::move(operands), like, {});
  }
  template <class Struct>
  Value emit_like(const ir::BuiltinOp<Struct>& op, Values operands, const Value& like,
                  const std::type_identity_t<Struct>& attributes) const {
    return emit_like_record(ir::record_of(op), std::move(operands), like, attr::store(attributes));
  }
  /// Emits an op that is known only at run time, such as that of another node.
  Values emit_record(const ir::OpRecord& op, const Values& operands, Attributes attributes) const;
  Value constant(const Tensor& tensor) const;
  /// The int64 numbers below `count`.
  Value arange(const Dim& count) const { return emit(op::iota, {}, {.shape = Shape{count}}); }

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> text, Args&&... args) const {
    fail("{}: {}", describe(), fmt::format(text, std::forward<Args>(args)...));
  }

 private:
  std::string describe() const;
  Value emit_like_record(const ir::OpRecord& op, Values operands, const Value& like,
                         Attributes attributes) const;
  DType natural_dtype(const Operand& operand) const;
  Value converted(const Operand& operand, DType dtype, bool is_weak) const;

  std::string_view op_;
  ir::Graph& graph_;
  /// Whether this call is not nested in another op function, a pass or an importer.
  bool is_outermost_;
  /// Whether some operand is a float that is not weakly typed, and whether some is a weak `f64`.
  bool has_strong_float_ = false;
  bool has_weak_f64_ = false;
  ir::OriginScope origin_;
};

/// Emits an op outside an op function, as rules and passes do. It needs at least one operand.
inline Value emit(const ir::BuiltinOp<>& op, const Values& operands) {
  return CallSite(op, operands.at(0)).emit(op, operands);
}
template <class Struct>
Value emit(const ir::BuiltinOp<Struct>& op, const Values& operands,
           const std::type_identity_t<Struct>& attributes) {
  return CallSite(op, operands.at(0)).emit(op, operands, attributes);
}

/// A value's name and type, as in `x f32[32,784]`.
std::string describe(const Value& value);

/// The number that a value holds, if it is a constant of one element.
std::optional<double> constant_number(const Value& value);

/// float32 for the narrower floats, whose sums would overflow or lose precision; otherwise `dtype`.
DType accumulator_dtype(DType dtype);

}  // namespace gradcut::ops
