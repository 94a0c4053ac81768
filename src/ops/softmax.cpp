// Softmax over the last dim, its logarithm, and cross-entropy.
#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "base/layout.hpp"
#include "gradcut/functional.hpp"
#include "ops/call_site.hpp"
#include "ops/define.hpp"
#include "ops/labels.hpp"

namespace gradcut {
namespace ops {
namespace {

/// The log-probabilities of one row, in double.
class LogProbabilities {
 public:
  LogProbabilities(const View& logits, std::int64_t first) : logits_(logits), first_(first) {
    constexpr double lowest = -std::numeric_limits<double>::infinity();
    const std::int64_t classes = logits.sizes.back();
    double largest = lowest;
    for (std::int64_t i = 0; i < classes; ++i) largest = std::max(largest, logit(i));
    shift_ = largest == lowest ? 0 : largest;
    double total = 0;
    for (std::int64_t i = 0; i < classes; ++i) total += std::exp(logit(i) - shift_);
    log_total_ = total == 0 ? 0 : std::log(total);  // a masked row stays at minus infinity
  }

  double operator[](std::int64_t i) const { return logit(i) - shift_ - log_total_; }

 private:
  double logit(std::int64_t i) const {
    return load<double>(logits_, first_ + i * logits_.strides.back());
  }

  const View& logits_;
  std::int64_t first_;
  double shift_;
  double log_total_;
};

Sizes rows_of(const View& view) { return without_axis(view.sizes, view.sizes.size() - 1); }

Types softmax_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::floats);
  if (in[0].shape.empty()) fail("{} has no dim of classes", in.describe(0));
  return {in[0]};
}

template <bool logarithm>
void softmax_kernel(KernelCall& call) {
  const View& x = call.inputs[0];
  const View& out = call.outputs[0];
  for_each_position<2>(rows_of(x), {x.strides, out.strides}, [&](const auto& at) {
    const LogProbabilities row(x, at[0]);
    for (std::int64_t i = 0; i < x.sizes.back(); ++i) {
      store(out, at[1] + i, logarithm ? row[i] : std::exp(row[i]));
    }
  });
}

Types cross_entropy_type(const OpSignature& in) {
  Type rows = softmax_type(in)[0];
  rows.shape.pop_back();
  require_dtype(in, 1, Accepts::integers);
  if (!maybe_equal(rows.shape, in[1].shape)) {
    fail("the labels {} must have the shape of {} without its last dim", in.describe(1),
         in.describe(0));
  }
  return {rows};
}

void cross_entropy_kernel(KernelCall& call) {
  const View& logits = call.inputs[0];
  const View& labels = call.inputs[1];
  const View& out = call.outputs[0];
  const auto ignored = attr::get<attr::CrossEntropy>(call.attributes).ignore_label;
  for_each_position<3>(out.sizes, {logits.strides, labels.strides, out.strides},
                       [&](const auto& at) {
                         const auto label = load<std::int64_t>(labels, at[1]);
                         const bool counts = label_counts(label, ignored, logits.sizes.back());
                         store(out, at[2], counts ? -LogProbabilities(logits, at[0])[label] : 0.0);
                       });
}

Types cross_entropy_gradient_type(const OpSignature& in) {
  if (!maybe_equal(cross_entropy_type(in)[0], in[2])) {
    fail("the seed {} must have one element for each row of {}", in.describe(2), in.describe(0));
  }
  return {in[0]};
}

Values decompose_cross_entropy_gradient(const Values& operands, const Attributes& attributes) {
  const Value& logits = operands[0];
  const Value labels = unsqueeze(cast(operands[1], i64), {-1});
  const Value is_label = iota_like(logits) % size(logits, {-1}) == labels;
  const Value difference = softmax(logits) - cast(is_label, logits.dtype());
  return {where(labels == attr::get<attr::CrossEntropy>(attributes).ignore_label, 0,
                difference * unsqueeze(operands[2], {-1}))};
}

Value along_last_axis(const ir::BuiltinOp<>& op, const Operand& x, std::int64_t axis) {
  const CallSite site(op, x);
  const Value value = site.real(x);
  if (site.axis(axis, value.rank()) == site.axis(-1, value.rank())) return site.emit(op, {value});
  return transpose(site.emit(op, {transpose(value, axis, -1)}), axis, -1);
}

}  // namespace

void define_softmax(OpList& ops) {
  const auto cost = per_element(20);
  ops.add(
      op::softmax,
      {.summary = "exp(x) over its sum along the last dim. A row of minus infinity gives zeros.",
       .type = softmax_type,
       .kernel = softmax_kernel<false>,
       .gradient = [](const GradientCall& call) -> Values {
         const Value& g = call.seeds[0];
         const Value& y = call.outputs[0];
         return {y * (g - sum(g * y, {-1}, true))};
       },
       .cost = cost});
  ops.add(op::log_softmax, {.summary = "The logarithm of softmax.",
                            .type = softmax_type,
                            .kernel = softmax_kernel<true>,
                            .gradient = [](const GradientCall& call) -> Values {
                              const Value& g = call.seeds[0];
                              return {g - exp(call.outputs[0]) * sum(g, {-1}, true)};
                            },
                            .cost = cost});
  ops.add(
      op::cross_entropy,
      {.summary = "For each row of logits, minus the log-softmax at its label.",
       .min_operands = 2,
       .type = cross_entropy_type,
       .kernel = cross_entropy_kernel,
       .gradient = [](const GradientCall& call) -> Values {
         return {emit(op::cross_entropy_gradient, {call.inputs[0], call.inputs[1], call.seeds[0]},
                      attr::get<attr::CrossEntropy>(call.attributes))};
       },
       .cost = cost},
      {.can_fail = true});
  ops.add(op::cross_entropy_gradient,
          {.summary = "The gradient of cross_entropy, from the logits, the labels and the seed.",
           .min_operands = 3,
           .type = cross_entropy_gradient_type,
           .cost = cost},
          {.decompose = decompose_cross_entropy_gradient, .can_fail = true});
}

}  // namespace ops

Value softmax(const Operand& x, std::int64_t axis) {
  return ops::along_last_axis(op::softmax, x, axis);
}

Value log_softmax(const Operand& x, std::int64_t axis) {
  return ops::along_last_axis(op::log_softmax, x, axis);
}

}  // namespace gradcut
