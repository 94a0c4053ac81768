// The functions of ops.hpp.
#include "common.hpp"
#include "gradcut/detail/math_functions.hpp"

namespace bindings {
namespace {

using gc::Operand;
using gc::Value;
using Sizes = std::vector<Size>;

void bind_elementwise(nb::module_& module) {
  const std::map<std::string, Value (*)(const Operand&)> unary{{"abs", gc::abs},
                                                               {"relu", gc::relu},
                                                               {"sign", gc::sign},
                                                               {"floor", gc::floor},
                                                               {"ceil", gc::ceil},
                                                               {"round", gc::round},
                                                               {"sigmoid", gc::sigmoid},
                                                               {"silu", gc::silu},
                                                               {"mish", gc::mish},
                                                               {"selu", gc::selu},
                                                               {"softplus", gc::softplus},
                                                               {"log_sigmoid", gc::log_sigmoid},
                                                               {"relu6", gc::relu6},
                                                               {"hard_sigmoid", gc::hard_sigmoid},
                                                               {"hard_swish", gc::hard_swish},
                                                               {"stop_gradient", gc::stop_gradient},
                                                               {"zeros_like", gc::zeros_like},
                                                               {"ones_like", gc::ones_like},
                                                               {"uniform_like", gc::uniform_like},
                                                               {"normal_like", gc::normal_like},
                                                               {"bernoulli", gc::bernoulli}};
  for (const auto& [name, op] : unary)
    module.def(name.c_str(), [apply = op](const Value& x) { return apply(x); }, "x"_a);
  for (const std::string& name : gc::detail::math_function_names())
    module.def(
        name.c_str(), [name](const Value& x) { return gc::detail::math_function(name, x); }, "x"_a);
  const std::map<std::string, Value (*)(const Operand&, const Operand&)> binary{
      {"pow", gc::pow},
      {"maximum", gc::maximum},
      {"minimum", gc::minimum},
      {"matmul", gc::matmul},
      {"straight_through", gc::straight_through},
      {"by_mode", gc::by_mode}};
  for (const auto& [name, op] : binary)
    module.def(
        name.c_str(),
        [apply = op](const OperandArg& a, const OperandArg& b) { return apply(a, b); }, "a"_a,
        "b"_a);
  module.def(
      "where",
      [](const Value& condition, const OperandArg& a, const OperandArg& b) {
        return gc::where(condition, a, b);
      },
      "condition"_a, "if_true"_a, "if_false"_a);
  module.def(
      "clamp",
      [](const Value& x, const OperandArg& low, const OperandArg& high) {
        return gc::clamp(x, low, high);
      },
      "x"_a, "low"_a, "high"_a);
  module.def(
      "cast", [](const Value& x, gc::DType dtype) { return gc::cast(x, dtype); }, "x"_a, "dtype"_a);
}

void bind_reductions(nb::module_& module) {
  const std::map<std::string, Value (*)(const Operand&, const gc::Ints&, bool)> reductions{
      {"sum", gc::sum}, {"mean", gc::mean}, {"prod", gc::prod},
      {"max", gc::max}, {"min", gc::min},   {"norm", gc::norm}};
  for (const auto& [name, op] : reductions) {
    module.def(
        name.c_str(),
        [apply = op](const Value& x, const std::optional<Axes>& axis, bool keep_dims) {
          return apply(x, ints_of(axis), keep_dims);
        },
        "x"_a, "axis"_a = nb::none(), "keep_dims"_a = false);
  }
  module.def(
      "variance",
      [](const Value& x, const std::optional<Axes>& axis, bool keep_dims, double correction) {
        return gc::variance(x, ints_of(axis), keep_dims, correction);
      },
      "x"_a, "axis"_a = nb::none(), "keep_dims"_a = false, "correction"_a = 1.0);
  const std::map<std::string, Value (*)(const Operand&, std::int64_t)> along{
      {"argmax", gc::argmax},           {"argmin", gc::argmin}, {"softmax", gc::softmax},
      {"log_softmax", gc::log_softmax}, {"glu", gc::glu},       {"arange_like", gc::arange_like}};
  for (const auto& [name, op] : along)
    module.def(
        name.c_str(), [apply = op](const Value& x, std::int64_t axis) { return apply(x, axis); },
        "x"_a, "axis"_a = -1);
  module.def(
      "cumsum",
      [](const Value& x, std::int64_t axis, bool reverse) { return gc::cumsum(x, axis, reverse); },
      "x"_a, "axis"_a, "reverse"_a = false);
  module.def(
      "top_k",
      [](const Value& x, const Size& k, std::int64_t axis, bool largest) {
        return gc::top_k(x, k.dim, axis, largest);
      },
      "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true);
  module.def(
      "einsum",
      [](const std::string& equation, const gc::Values& operands) {
        return gc::einsum(equation, operands);
      },
      "equation"_a, "operands"_a);
}

void bind_views(nb::module_& module) {
  const std::map<std::string, Value (*)(const Operand&, const gc::Ints&)> by_axes{
      {"unsqueeze", gc::unsqueeze},
      {"squeeze", gc::squeeze},
      {"permute", gc::permute},
      {"flip", gc::flip}};
  for (const auto& [name, op] : by_axes)
    module.def(
        name.c_str(),
        [apply = op](const Value& x, const Axes& axes) { return apply(x, ints_of(axes)); }, "x"_a,
        "axes"_a);
  module.def(
      "reshape", [](const Value& x, const Sizes& shape) { return gc::reshape(x, shape_of(shape)); },
      "x"_a, "shape"_a);
  module.def(
      "broadcast",
      [](const Value& x, const Sizes& shape) { return gc::broadcast(x, shape_of(shape)); }, "x"_a,
      "shape"_a);
  module.def(
      "flatten",
      [](const Value& x, std::int64_t first, std::int64_t last) {
        return gc::flatten(x, first, last);
      },
      "x"_a, "first"_a = 0, "last"_a = -1);
  module.def(
      "unflatten",
      [](const Value& x, std::int64_t axis, const Sizes& dims) {
        return gc::unflatten(x, axis, shape_of(dims));
      },
      "x"_a, "axis"_a, "dims"_a);
  module.def(
      "transpose",
      [](const Value& x, std::int64_t first, std::int64_t second) {
        return gc::transpose(x, first, second);
      },
      "x"_a, "first"_a = -2, "second"_a = -1);
  module.def(
      "split",
      [](const Value& x, const Sizes& lengths, std::int64_t axis) {
        return gc::split(x, shape_of(lengths), axis);
      },
      "x"_a, "lengths"_a, "axis"_a);
  module.def(
      "chunk",
      [](const Value& x, std::int64_t parts, std::int64_t axis) {
        return gc::chunk(x, parts, axis);
      },
      "x"_a, "parts"_a, "axis"_a);
  module.def(
      "concat", [](const gc::Values& parts, std::int64_t axis) { return gc::concat(parts, axis); },
      "parts"_a, "axis"_a);
  module.def(
      "stack", [](const gc::Values& parts, std::int64_t axis) { return gc::stack(parts, axis); },
      "parts"_a, "axis"_a = 0);
}

void bind_indexing(nb::module_& module) {
  nb::enum_<gc::PadMode>(module, "PadMode")
      .value("constant", gc::PadMode::constant)
      .value("reflect", gc::PadMode::reflect)
      .value("edge", gc::PadMode::edge)
      .value("wrap", gc::PadMode::wrap);
  nb::enum_<gc::Combine>(module, "Combine")
      .value("replace", gc::Combine::replace)
      .value("add", gc::Combine::add)
      .value("multiply", gc::Combine::multiply)
      .value("max", gc::Combine::max)
      .value("min", gc::Combine::min);
  module.def(
      "pad",
      [](const Value& x, std::int64_t axis, const Size& before, const Size& after, gc::PadMode mode,
         const OperandArg& fill) { return gc::pad(x, axis, before.dim, after.dim, mode, fill); },
      "x"_a, "axis"_a, "before"_a, "after"_a, "mode"_a = gc::PadMode::constant, "fill"_a = 0);
  module.def(
      "tril", [](const Value& x, const OperandArg& diagonal) { return gc::tril(x, diagonal); },
      "x"_a, "diagonal"_a = 0);
  module.def(
      "triu", [](const Value& x, const OperandArg& diagonal) { return gc::triu(x, diagonal); },
      "x"_a, "diagonal"_a = 0);
  module.def(
      "one_hot",
      [](const Value& indices, const Size& classes) { return gc::one_hot(indices, classes.dim); },
      "indices"_a, "classes"_a);
  module.def(
      "gather",
      [](const Value& x, const Value& indices, std::int64_t axis) {
        return gc::gather(x, indices, axis);
      },
      "x"_a, "indices"_a, "axis"_a = 0);
  module.def(
      "take_along_axis",
      [](const Value& x, const Value& indices, std::int64_t axis) {
        return gc::take_along_axis(x, indices, axis);
      },
      "x"_a, "indices"_a, "axis"_a);
  module.def(
      "scatter",
      [](const Value& x, const Value& indices, const OperandArg& updates, std::int64_t axis,
         gc::Combine combine) { return gc::scatter(x, indices, updates, axis, combine); },
      "x"_a, "indices"_a, "updates"_a, "axis"_a, "combine"_a = gc::Combine::replace);
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_elementwise(module);
  bind_reductions(module);
  bind_views(module);
  bind_indexing(module);
}

}  // namespace bindings
