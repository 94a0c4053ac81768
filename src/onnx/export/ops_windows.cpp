// Convolutions and pools. Our ops are channels-last and ONNX's are channels-first, but the
// transposes that are added here cancel those that were added when the ops were built.

#include <algorithm>
#include <numeric>

#include <utility>
#include "ir/match.hpp"
#include "onnx/export/translate.hpp"
#include "ops/window.hpp"

namespace gradcut::onnx::exporting {
namespace {

/// A permutation of `rank` axes that puts the given axes first or last.
Ints order_with(std::size_t rank, const Ints& first, const Ints& last = {}) {
  Ints order = first;
  for (std::int64_t axis = 0; std::cmp_less(axis, rank); ++axis) {
    if (std::ranges::count(first, axis) + std::ranges::count(last, axis) == 0)
      order.push_back(axis);
  }
  order.insert(order.end(), last.begin(), last.end());
  return order;
}

/// Whether the op is an average pool over a symbolic number of channels. ONNX needs a static number
/// of groups, but all channels have the same weights, so each can be treated as a separate image.
bool is_pool_of_any_channels(const Step& step) {
  if (step.node.is(op::max_pool) || step.get<attr::Conv>().groups != 0 ||
      step.shape(0).back().is_static())
    return false;
  const ir::ValueId weights =
      ir::skip_ops(step.graph, step.node.inputs[1], op::cast, op::broadcast, op::broadcast_like);
  if (!step.graph.type(weights).shape.empty()) fail("ONNX needs a number for the channels");
  return true;
}

class WindowOpExporter {
 public:
  explicit WindowOpExporter(const Step& step)
      : step_(step),
        window_(step.node.attributes),
        dims_(std::ssize(window_.stride)),
        folds_channels_(is_pool_of_any_channels(step)) {}

  Term conv(const Term& bias) const {
    Terms inputs{image(0), weights(1)};
    if (!bias.name.empty()) inputs.push_back(bias);
    return to_channels_last(
        convolved(inputs, window_.stride, window_.dilation, groups(step_.shape(0))));
  }

  /// A transposed convolution. Without `shape`, the result is the smallest image that fits.
  Term conv_image(const std::optional<Shape>& shape) const {
    const Shape result = step_.shape(0);
    const Shape taps = step_.shape(1);
    Ints pads(2 * dims_);
    Ints extra(dims_);
    std::vector<std::pair<std::int64_t, Dim>> open;
    for (std::int64_t d = 0; d < dims_; ++d) {
      const Dim least = window_.length_for(d, result[d + 1], taps[d]);
      const Dim length = shape ? (*shape)[d + 1] : least;
      const Dim after = window_.padding[dims_ + d] + least - length;
      if (after.is_static() && -after.size() < window_.stride[d]) {
        pads[d] = window_.padding[d];
        (after.size() < 0 ? extra[d] : pads[dims_ + d]) = std::abs(after.size());
      } else {
        open.emplace_back(d, length);
      }
    }
    const NodeAttributes attributes{{"strides", window_.stride},
                                    {"dilations", window_.dilation},
                                    {"pads", pads},
                                    {"output_padding", extra},
                                    {"group", groups(shape.value_or(Shape{0}))}};
    Term x = step_.out.op("ConvTranspose", {image(0), weights(1)}, attributes);
    for (const auto& [d, length] : open) {
      const std::int64_t most_missing =
          window_.stride[d] - 1 - std::min<std::int64_t>(window_.padding[dims_ + d], 0);
      x = step_.out.op("Pad", {x, step_.out.ints({0, most_missing}), {}, step_.out.ints({d + 2})});
      x = cut(x, d + 2, window_.padding[d], window_.padding[d] + length);
    }
    return to_channels_last(x);
  }

  /// The gradient of the weights, as a convolution in which the batch serves as the channels and
  /// the output's positions as the kernel's taps.
  Term conv_weights() const {
    const Shape image_shape = step_.shape(0);
    const Shape wanted = step_.target();
    const std::int64_t count = groups(image_shape);
    const auto swapped = [&](const Term& x) {
      return step_.out.transposed(x, order_with(dims_ + 2, {1, 0}));
    };
    Term x = swapped(image(0));
    if (count != 1) {
      Shape shape{count, wanted[dims_], image_shape[0]};
      shape.insert(shape.end(), image_shape.begin() + 1, image_shape.end() - 1);
      x = step_.out.transposed(reshaped(x, shape), order_with(dims_ + 3, {1, 0}));
      shape.erase(shape.begin());
      shape[1] = shape[1] * count;
      x = reshaped(x, shape);
    }
    x = convolved({x, swapped(image(1))}, window_.dilation, window_.stride, count);
    for (std::int64_t d = 0; d < dims_; ++d)
      x = window_.stride[d] == 1 ? x : cut(x, d + 2, 0, wanted[d]);
    return step_.out.transposed(x, order_with(dims_ + 2, {}, {0, 1}));
  }

  Terms max_pool() const {
    if (!is_float(step_[0].dtype) && element_bits(step_.result().dtype) == 64)
      fail("ONNX has no pool of 64-bit integers");
    const Term x = is_float(step_[0].dtype) ? image(0) : as(image(0), f64);
    if (std::ranges::min(window_.padding) < 0) fail("ONNX has no pool with negative padding");
    const NodeAttributes attributes{{"kernel_shape", step_.get<attr::MaxPool>().window},
                                    {"strides", window_.stride},
                                    {"dilations", window_.dilation},
                                    {"pads", window_.padding}};
    // The indices come from a second node, since runtimes are slower when they compute them.
    const Term positions = step_.out.node("MaxPool", {x}, attributes, {x.dtype, i64})[1];
    const Shape shape = step_.shape(0);
    return {
        to_channels_last(step_.out.op("MaxPool", {x}, attributes)),
        to_channels_last(elementwise(
            "Mod", positions, step_.out.dim(element_count({shape.begin() + 1, shape.end() - 1}))))};
  }

 private:
  Term image(std::size_t operand) const {
    Term x = step_.out.transposed(step_[operand], order_with(dims_ + 2, {0, dims_ + 1}));
    if (!folds_channels_) return x;
    Shape shape = step_.shape(operand);
    shape.insert(shape.begin(), shape[0] * shape.back());
    shape[1] = 1;
    shape.pop_back();
    return reshaped(x, shape);
  }

  Term weights(std::size_t operand) const {
    const Term all =
        step_.out.transposed(step_[operand], order_with(dims_ + 2, {dims_ + 1, dims_}));
    return folds_channels_ ? cut(all, 0, 0, 1) : all;
  }

  Term to_channels_last(Term x) const {
    if (folds_channels_) {
      Shape shape = step_.out.lengths(x, Shape(dims_ + 2, Dim::unknown()));
      shape[0] = step_.shape(0).front();
      shape[1] = step_.shape(0).back();
      x = reshaped(x, shape);
    }
    return step_.out.transposed(x, order_with(dims_ + 2, {}, {1}));
  }

  std::int64_t groups(const Shape& image_shape) const {
    if (const auto given = step_.get<attr::Conv>().groups; given != 0 || folds_channels_)
      return std::max<std::int64_t>(given, 1);
    return (image_shape.back().is_static() ? image_shape : step_.shape(0)).back().size();
  }

  Term convolved(Terms inputs, const Ints& strides, const Ints& dilations,
                 std::int64_t count) const {
    Ints pads = window_.padding;
    if (std::ranges::min(pads) < 0) {
      Ints axes(dims_);
      std::iota(axes.begin(), axes.end(), 2);
      inputs[0] = step_.out.op("Pad", {inputs[0],
                                       step_.out.ints(std::exchange(pads, Ints(2 * dims_))),
                                       {},
                                       step_.out.ints(axes)});
    }
    return step_.out.op(
        "Conv", inputs,
        {{"strides", strides}, {"dilations", dilations}, {"pads", pads}, {"group", count}});
  }

  const Step& step_;
  ops::Window window_;
  std::int64_t dims_;
  bool folds_channels_;
};

/// Translates `add`. A bias is folded into its convolution, so that no transposes remain around it.
Terms add(const Step& step) {
  const ir::Node* conv = ir::made_by(step.graph, step.node.inputs[0], op::conv);
  const Shape& bias = step.graph.type(step.node.inputs[1]).shape;
  if (conv == nullptr || !is_static(bias) ||
      !surely_equal(bias, Shape{step.graph.type(conv->outputs[0]).shape.back()}))
    return {step[0] + step[1]};
  Step inner{step.out, step.graph, *conv, {}, step.terms};
  for (const ir::ValueId id : conv->inputs)
    inner.operands.push_back(as(step.terms[id], step[1].dtype));
  return {WindowOpExporter(inner).conv(step[1])};
}

}  // namespace

void add_windows(Translations& table) {
  table[op::add] = {add};
  table[op::conv] = {[](const Step& step) -> Terms { return {WindowOpExporter(step).conv({})}; }};
  table[op::conv_image] = table[op::conv_image_like] = {
      [](const Step& step) -> Terms { return {WindowOpExporter(step).conv_image(step.target())}; }};
  table[op::conv_transpose] = {
      [](const Step& step) -> Terms { return {WindowOpExporter(step).conv_image({})}; }};
  table[op::conv_weights] = table[op::conv_weights_like] = {
      [](const Step& step) -> Terms { return {WindowOpExporter(step).conv_weights()}; }};
  table[op::max_pool] = {
      [](const Step& step) -> Terms { return {WindowOpExporter(step).max_pool()}; }};
}

}  // namespace gradcut::onnx::exporting
