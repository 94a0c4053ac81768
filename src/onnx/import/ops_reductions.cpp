// Reductions, running totals, rankings and losses.

#include <algorithm>

#include "gradcut/control.hpp"
#include "gradcut/losses.hpp"
#include "onnx/import/call.hpp"
#include "onnx/import/formulas.hpp"

namespace gradcut::onnx {
namespace {

using X = const Value&;
/// Reduces over some axes, and keeps them as dims of 1.
using Reduce = Value (*)(X, const Ints&);

Operator reduction(std::string_view name, Reduce reduce) {
  const auto import = [=](Call& call) -> Values {
    Ints axes = call.list("axes", 1, name == "ReduceSum" ? 13 : 18).value_or(Ints());
    Value x = call[0];
    bool keeps_dims = call.flag("keepdims", true);
    if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = all_axes(x.rank());
    if (axes.empty()) {
      // A reduction over no axes still takes the squares or the logarithms.
      x = unsqueeze(x, axes = {0});
      keeps_dims = false;
    }
    const Value reduced = cast(reduce(x, axes), x.dtype());
    return {keeps_dims ? reduced : squeeze(reduced, axes)};
  };
  return {name, 2, import, Operator::widens};
}

/// The maximum or the minimum. Over no elements, it is the opposite end of the dtype's range.
Value extreme(X x, const Ints& axes, bool largest) {
  if (std::ranges::none_of(axes, [&](std::int64_t axis) { return x.dim(axis) == 0; }))
    return largest ? max(x, axes, true) : min(x, axes, true);
  const double end = x.dtype() == boolean ? (largest ? 0 : 1) : (largest ? -infinity : infinity);
  return broadcast_like(constant(scalar(end).to(x.dtype())), sum(x, axes, true));
}

Value finite_or_zero(X x) { return where(abs(x) < infinity, x, 0); }
Value as_real(X x) { return is_float(x.dtype()) ? x : cast(x, f64); }

/// The logarithm of a sum of exponentials. Terms that are all masked get a zero gradient.
Value log_of_total(X total) {
  return where(total == 0, -infinity, log(where(total == 0, 1, total)));
}

Value log_sum_exp(X given, const Ints& axes) {
  const Value x = as_real(given);
  const Value shift = stop_gradient(finite_or_zero(extreme(x, axes, true)));
  return log_of_total(sum(exp(x - shift), axes, true)) + shift;
}

Value position_of(const Call& call, Value (*find)(const Operand&, std::int64_t)) {
  const Value x = call[0];
  const std::int64_t axis = call.axis("axis", 0, x.rank());
  const Value found = call.flag("select_last_index")
                          ? size(x, {axis}) - 1 - find(flip(x, {axis}), axis)
                          : find(x, axis);
  return call.flag("keepdims", true) ? unsqueeze(found, {axis}) : found;
}

Values top(Call& call) {
  call.ignore({"sorted"});
  const auto [values, indices] =
      top_k(call[0], call.opset < 10 ? Dim(call.integer("k")) : call.dim(1),
            call.integer("axis", -1), call.flag("largest", true));
  return {values, indices};
}

/// Shifts the elements along an axis toward its end, and fills the gap at its start.
Value shifted(X x, std::int64_t axis, std::int64_t by, double fill) {
  const Value longer = pad(x, axis, by, 0, PadMode::constant, constant(scalar(fill).to(x.dtype())));
  return with_dim(slice(longer, axis, 0, -by), axis, x.dim(axis));
}

/// A cumulative product. It multiplies in order, since the product of a later part may overflow.
Value running_product(X x, std::int64_t axis) {
  const auto multiply = [](const Values& carry, const Values& items) {
    const Value product = carry[0] * items[0];
    return Scanned{{product}, {product}};
  };
  const Value ones = cast(ones_like(sum(x, {axis})), x.dtype());
  return move_axis(scan({ones}, {move_axis(x, axis, 0)}, multiply).outputs[0], 0, axis);
}

Value cumulative(const Call& call, bool multiplies) {
  const std::int64_t axis = call.known_int(1);
  const Ints flipped = call.flag("reverse") ? Ints{axis} : Ints();
  Value x = flip(call[0], flipped);
  if (call.flag("exclusive")) x = shifted(x, axis, 1, multiplies ? 1 : 0);
  return flip(multiplies ? running_product(x, axis) : cast(cumsum(x, axis), x.dtype()), flipped);
}

Value log_add_exp(X a, X b) {
  const Value shift = stop_gradient(finite_or_zero(maximum(a, b)));
  return log_of_total(exp(a - shift) + exp(b - shift)) + shift;
}

/// A parallel prefix scan, with as many doubling steps as the length has bits.
Values running_log_sum_exp(Call& call) {
  Value x = call[0];
  const std::int64_t axis = call.integer("axis", 0);
  for (std::int64_t step = 1; step < number_of(x.dim(axis)); step *= 2)
    x = log_add_exp(x, shifted(x, axis, step, -infinity));
  return {x};
}

CrossEntropyOptions loss_options(const Call& call) {
  const std::string word = call.choice("reduction", {"mean", "sum", "none"});
  const Reduction reduce =
      word == "mean" ? Reduction::mean : (word == "sum" ? Reduction::sum : Reduction::none);
  return {.ignore_label = call.integer("ignore_index", INT64_MIN),
          .reduction = reduce,
          .weights = call.optional(2),
          .axis = 1};
}

Values negative_log_likelihood(Call& call) {
  const CrossEntropyOptions options = loss_options(call);
  const Value counts = cast(call[1], i64) != options.ignore_label;
  const Value labels = where(counts, call[1], 0);
  const Value shares = options.weights.defined() ? where(counts, gather(options.weights, labels), 0)
                                                 : cast(counts, call[0].dtype());
  const Value losses =
      where(counts, -squeeze(take_along_axis(call[0], unsqueeze(labels, {1}), 1), {1}), 0) * shares;
  if (options.reduction == Reduction::none) return {losses};
  if (options.reduction == Reduction::sum) return {sum(losses)};
  const Value count = sum(shares);
  return {sum(losses) / where(count == 0, 1, count)};
}

}  // namespace

void add_reductions(Operators& table) {
  table.push_back(reduction("ReduceSum", [](X x, const Ints& axes) { return sum(x, axes, true); }));
  table.push_back(
      reduction("ReduceMean", [](X x, const Ints& axes) { return mean(as_real(x), axes, true); }));
  table.push_back(
      reduction("ReduceProd", [](X x, const Ints& axes) { return prod(x, axes, true); }));
  table.push_back(
      reduction("ReduceMax", [](X x, const Ints& axes) { return extreme(x, axes, true); }));
  table.push_back(
      reduction("ReduceMin", [](X x, const Ints& axes) { return extreme(x, axes, false); }));
  table.push_back(
      reduction("ReduceL1", [](X x, const Ints& axes) { return sum(abs(x), axes, true); }));
  table.push_back(
      reduction("ReduceL2", [](X x, const Ints& axes) { return l2_norm(as_real(x), axes); }));
  table.push_back(
      reduction("ReduceSumSquare", [](X x, const Ints& axes) { return sum(x * x, axes, true); }));
  table.push_back(reduction(
      "ReduceLogSum", [](X x, const Ints& axes) { return log(sum(as_real(x), axes, true)); }));
  table.push_back(reduction("ReduceLogSumExp", log_sum_exp));
  table.push_back({"ArgMax", 1, [](Call& call) -> Values { return {position_of(call, argmax)}; },
                   Operator::discrete});
  table.push_back({"ArgMin", 1, [](Call& call) -> Values { return {position_of(call, argmin)}; },
                   Operator::discrete});
  table.push_back({"TopK", 2, top});
  table.push_back({"CumSum", 2, [](Call& call) -> Values { return {cumulative(call, false)}; }});
  table.push_back({"CumProd", 2, [](Call& call) -> Values { return {cumulative(call, true)}; },
                   Operator::widens});
  table.push_back(
      {"LogCumSumExp", 1, running_log_sum_exp, Operator::widens, "the length must be a number"});
  table.push_back({"NegativeLogLikelihoodLoss", 3, negative_log_likelihood, Operator::widens,
                   "a mean over no labels is 0"});
  table.push_back({"SoftmaxCrossEntropyLoss", 3,
                   [](Call& call) -> Values {
                     return {cross_entropy(call[0], call[1], loss_options(call)),
                             log_softmax(call[0], 1)};
                   },
                   Operator::widens, "a mean over no labels is 0"});
}

}  // namespace gradcut::onnx
