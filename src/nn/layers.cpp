#include "gradcut/nn/layers.hpp"

#include "nn/sizing.hpp"

namespace gradcut::nn {
namespace {

void size_linear(Linear& layer, std::int64_t inputs, std::int64_t outputs) {
  draw_if_lazy(layer.weight, {outputs, require_size("Linear", "number of inputs", inputs)}, inputs);
  draw_if_lazy(layer.bias, {outputs}, inputs);
}

}  // namespace

Linear::Linear(std::int64_t inputs, std::int64_t outputs, const LinearOptions& options)
    : weight(add_lazy_parameter("weight")),
      bias(options.bias ? add_lazy_parameter("bias") : add_parameter("bias", {})),
      outputs_(require_size("Linear", "number of outputs", outputs)) {
  if (inputs != lazy) size_linear(*this, inputs, outputs);
}

void Linear::initialise(const Values& inputs) {
  if (weight.is_lazy() || bias.is_lazy())
    size_linear(*this, size_from("Linear", inputs, -1), outputs_);
}

Value Linear::forward(Value x) { return linear(x, weight, bias); }

Embedding::Embedding(std::int64_t count, std::int64_t width, const EmbeddingOptions& options)
    : weight(
          add_parameter("weight", draw_normal({require_size("Embedding", "number of rows", count),
                                               require_size("Embedding", "width", width)}))) {
  if (!options.padding_index) return;
  const std::int64_t index = *options.padding_index;
  if (index < -count || index >= count)
    throw Error("Embedding: the padding index " + std::to_string(index) + " is not among its " +
                std::to_string(count) + " rows");
  const std::int64_t row = index < 0 ? index + count : index;
  padding_index_ = row;
  weight.tensor().slice(0, row, row + 1).copy_from(zeros({1, width}));
}

Value Embedding::forward(Value x) {
  Value rows = gather(weight, x);
  if (!padding_index_) return rows;
  // An index that counts from the end names the padding row too.
  const Value index = cast(x, i64);
  const Value is_padding =
      (index == *padding_index_) | (index == *padding_index_ - weight.tensor().sizes()[0]);
  return where(unsqueeze(is_padding, {-1}), stop_gradient(rows), rows);
}

Convolution::Convolution(std::size_t dims, bool is_transposed, std::int64_t inputs,
                         std::int64_t outputs, Ints window, ConvLayerOptions options)
    : weight(add_lazy_parameter("weight")),
      bias(options.bias ? add_lazy_parameter("bias") : add_parameter("bias", {})),
      is_transposed_(is_transposed),
      outputs_(require_size("Conv", "number of outputs", outputs,
                            require_size("Conv", "number of groups", options.groups))),
      window_(window.size() == 1 ? Ints(dims, window[0]) : std::move(window)),
      options_(std::move(options)) {
  if (window_.size() != dims)
    throw Error("Conv: the window must have 1 or " + std::to_string(dims) + " sizes, not " +
                std::to_string(window_.size()));
  for (const std::int64_t size : window_) require_size("Conv", "window", size);
  const std::size_t pads = options_.padding.size();
  if (options_.padding_mode != PadMode::constant &&
      (is_transposed || (pads != 1 && pads != dims && pads != 2 * dims))) {
    throw Error(
        "Conv: a padding mode needs a convolution that is not transposed, and padding for each "
        "dim");
  }
  if (inputs != lazy) size_for(inputs);
}

void Convolution::size_for(std::int64_t inputs) {
  require_size("Conv", "number of inputs", inputs, options_.groups);
  Sizes sizes = is_transposed_ ? Sizes{inputs, outputs_ / options_.groups}
                               : Sizes{outputs_, inputs / options_.groups};
  for (const std::int64_t size : window_) sizes.push_back(size);
  const std::int64_t fan_in = sizes.count() / sizes[0];
  draw_if_lazy(weight, sizes, fan_in);
  draw_if_lazy(bias, {outputs_}, fan_in);
}

void Convolution::initialise(const Values& inputs) {
  if (weight.is_lazy() || bias.is_lazy()) size_for(size_from("Conv", inputs, 1));
}

Value Convolution::forward(Value x) {
  ConvOptions options{options_.stride, options_.padding, options_.dilation, options_.groups,
                      options_.output_padding};
  if (is_transposed_) return conv_transpose(x, weight, bias, options);
  if (options_.padding_mode != PadMode::constant) {
    const Ints padding = std::exchange(options.padding, {0});
    const std::size_t dims = window_.size();
    for (std::size_t d = 0; d < dims; ++d) {
      x = pad(x, static_cast<std::int64_t>(d) + 2, padding[d % padding.size()],
              padding[(dims + d) % padding.size()], options_.padding_mode);
    }
  }
  return conv(x, weight, bias, options);
}

PReLU::PReLU(std::int64_t slopes, double initial)
    : weight(add_parameter("weight",
                           full({require_size("PReLU", "number of slopes", slopes)}, initial))) {}

Value PReLU::forward(Value x) {
  Shape shape(x.rank() < 2 ? 0 : x.rank() - 1, 1);
  if (!shape.empty()) shape[0] = weight.tensor().count();
  return leaky_relu(x, reshape(weight, shape));
}

}  // namespace gradcut::nn
