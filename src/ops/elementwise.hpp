// The plain kernel of an elementwise op, made from a function on numbers.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "base/elements.hpp"
#include "base/layout.hpp"
#include "ops/define.hpp"

namespace gradcut::ops {

/// A function of one or two numbers, for each kind of dtype that its op accepts. Its result is
/// stored in the output's dtype.
struct ScalarFunction {
  double (*real)(double, double) = nullptr;
  std::int64_t (*integer)(std::int64_t, std::int64_t) = nullptr;
  std::uint64_t (*natural)(std::uint64_t, std::uint64_t) = nullptr;

  template <class Use>
  void for_dtype(DType dtype, const Use& use) const {
    if (is_float(dtype)) {
      use(real);
    } else if (dtype == u64) {
      use(natural);
    } else {
      use(integer);
    }
  }
};

/// Makes a ScalarFunction from a generic lambda without captures. A unary lambda ignores the second
/// number.
template <Accepts accepts, class Lambda>
ScalarFunction scalar_function(Lambda /*lambda*/) {
  constexpr auto call = []<class T>(T a, T b) -> T {
    if constexpr (std::is_invocable_v<Lambda, T>) {
      return static_cast<T>(Lambda{}(a));
    } else {
      return static_cast<T>(Lambda{}(a, b));
    }
  };
  ScalarFunction function;
  if constexpr (accepts != Accepts::integers && accepts != Accepts::bits) function.real = call;
  if constexpr (accepts != Accepts::floats) {
    function.integer = call;
    function.natural = call;
  }
  return function;
}

/// Converts an integer to unsigned, so that overflow wraps around.
template <class T>
auto wrapping(T number) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(number);
  } else {
    return number;
  }
}

struct Elementwise {
  std::string summary;
  std::size_t operands;
  double flops;
  /// The gradient rule. Leave it out for an op that stops gradients.
  decltype(OpDef::gradient) gradient = {};
  bool gives_boolean = false;
  bool can_fail = false;
  /// The decomposition, which the exporter uses if ONNX has no such operator.
  decltype(ir::OpTraits::decompose) decompose = {};
  std::string_view c_function = {};
  std::string_view onnx_operator = {};
};

void add_elementwise(OpList& ops, const ir::BuiltinOp<>& op, Elementwise def, Accepts accepts,
                     ScalarFunction function);

template <Accepts accepts, class Lambda>
void add_elementwise(OpList& ops, const ir::BuiltinOp<>& op, Elementwise def, Lambda lambda) {
  add_elementwise(ops, op, std::move(def), accepts, scalar_function<accepts>(lambda));
}

inline Values zero_gradient(const GradientCall& /*call*/) { return {}; }

}  // namespace gradcut::ops
