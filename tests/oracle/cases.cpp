#include "oracle/cases.hpp"

namespace oracle {
namespace {

namespace gc = gradcut;
namespace nn = gc::nn;
using X = const gc::Values&;

template <class T>
Case layer(T module) {
  const auto model = std::make_shared<T>(std::move(module));
  return {model, [model](X x) { return model->call(x); }};
}

Case function(gc::Value (*run)(X)) {
  return {std::make_shared<nn::Module>(), [run](X x) { return gc::Values{run(x)}; }};
}

}  // namespace

std::map<std::string, Case> cases() {
  return {
      {"linear", layer(nn::Linear(19, 33))},
      {"linear lazy, no bias", layer(nn::Linear(nn::lazy, 3, {.bias = false}))},
      {"embedding", layer(nn::Embedding(11, 20, {.padding_index = 3}))},
      {"conv1d", layer(nn::Conv1d(5, 18, 4, {.stride = {2}, .padding = {3}, .dilation = {2}}))},
      {"conv2d", layer(nn::Conv2d(40, 70, {3, 2}, {.stride = {2, 1}, .padding = {1, 0}}))},
      {"conv2d in groups",
       layer(nn::Conv2d(12, 18, 3, {.padding = {1}, .groups = 3, .bias = false}))},
      {"conv2d depthwise",
       layer(nn::Conv2d(43, 43, 3, {.stride = {2}, .padding = {1}, .groups = 43}))},
      {"conv2d reflect",
       layer(nn::Conv2d(3, 4, 3, {.padding = {2, 1}, .padding_mode = gc::PadMode::reflect}))},
      {"conv2d replicate",
       layer(nn::Conv2d(3, 4, 3, {.padding = {2, 1}, .padding_mode = gc::PadMode::edge}))},
      {"conv2d circular",
       layer(nn::Conv2d(3, 4, 3, {.padding = {2, 1}, .padding_mode = gc::PadMode::wrap}))},
      {"conv3d", layer(nn::Conv3d(3, 9, 3, {.stride = {1, 2, 3}, .padding = {1}}))},
      {"conv_transpose1d",
       layer(nn::ConvTranspose1d(4, 6, 2, {.dilation = {3}, .output_padding = {2}}))},
      {"conv_transpose2d",
       layer(nn::ConvTranspose2d(
           8, 6, 3, {.stride = {2}, .padding = {1}, .groups = 2, .output_padding = {1}}))},
      {"conv_transpose3d", layer(nn::ConvTranspose3d(3, 5, 2, {.stride = {3}}))},
      {"max_pool1d", layer(nn::MaxPool({3}, {.stride = {2}, .padding = {1}, .dilation = {2}}))},
      {"max_pool2d", layer(nn::MaxPool({3}, {.stride = {2}, .padding = {1}, .ceil_mode = true}))},
      {"max_pool3d", layer(nn::MaxPool({2}))},
      {"avg_pool1d", layer(nn::AvgPool({3}))},
      {"avg_pool2d", layer(nn::AvgPool({3}, {.stride = {2}, .padding = {1}, .ceil_mode = true}))},
      {"avg_pool3d",
       layer(nn::AvgPool({3}, {.stride = {2}, .padding = {1}, .count_padding = false}))},
      {"adaptive_avg_pool", layer(nn::AdaptiveAvgPool({3, 4}))},
      {"global average", layer(nn::AdaptiveAvgPool({1}))},
      {"upsample nearest", layer(nn::Upsample({2, 3}))},
      {"upsample bilinear", layer(nn::Upsample({2}, {gc::Interpolation::linear}))},
      {"resize trilinear", function([](X x) {
         return gc::resize(x[0], {5, 2, 7}, {gc::Interpolation::linear, true});
       })},
      {"batch_norm1d", layer(nn::BatchNorm(10, {.momentum = 0.3}))},
      {"batch_norm2d", layer(nn::BatchNorm(nn::lazy))},
      {"batch_norm bare", layer(nn::BatchNorm(6, {.affine = false, .track_running_stats = false}))},
      {"layer_norm", layer(nn::LayerNorm(gc::Ints{5, 37}))},
      {"group_norm", layer(nn::GroupNorm(3, 12))},
      {"rms_norm", layer(nn::RMSNorm(37))},
      {"dropout of nothing", layer(nn::Dropout(0))},
      {"prelu", layer(nn::PReLU(5))},
      {"gelu tanh", layer(nn::GELU(gc::GeluForm::tanh))},
      {"softmax", layer(nn::Softmax(1))},
      {"log_softmax", layer(nn::LogSoftmax())},
      {"glu", function([](X x) { return gc::glu(x[0]); })},
      {"log_sigmoid", function([](X x) { return gc::log_sigmoid(x[0]); })},
      {"attention", layer(nn::MultiheadAttention(24, 4))},
      {"attention causal", layer(nn::MultiheadAttention(24, 4, {.causal = true, .bias = false}))},
      {"attention across, masked",
       layer(nn::MultiheadAttention(24, 4, {.key_width = 5, .value_width = 9}))},
      {"attention grouped, rotary",
       layer(nn::MultiheadAttention(
           32, 4, {.causal = true, .key_heads = 2, .rotary = gc::RotaryOptions{}}))},
      {"transformer block", layer(nn::TransformerBlock(24, 4, {.hidden = 40, .dropout = 0}))},
      {"transformer block, norm first",
       layer(nn::TransformerBlock(24, 4,
                                  {.hidden = 40,
                                   .dropout = 0,
                                   .activation = [](const gc::Value& x) { return gc::gelu(x); },
                                   .norm_first = true}))},
      {"lstm layer", layer(nn::LSTM(5, 9))},
      {"lstm deep", layer(nn::LSTM(5, 9, {.layers = 2, .bidirectional = true}))},
      {"gru layer", layer(nn::GRU(5, 9, {.bias = false}))},
      {"gru deep", layer(nn::GRU(5, 9, {.layers = 3, .bidirectional = true}))},
      {"ReLU", layer(nn::ReLU())},
      {"ReLU6", layer(nn::ReLU6())},
      {"LeakyReLU", layer(nn::LeakyReLU())},
      {"ELU", layer(nn::ELU())},
      {"SELU", layer(nn::SELU())},
      {"GELU", layer(nn::GELU())},
      {"SiLU", layer(nn::SiLU())},
      {"Mish", layer(nn::Mish())},
      {"Sigmoid", layer(nn::Sigmoid())},
      {"Tanh", layer(nn::Tanh())},
      {"Softplus", layer(nn::Softplus())},
      {"Hardsigmoid", layer(nn::Hardsigmoid())},
      {"Hardswish", layer(nn::Hardswish())},
      {"Flatten", layer(nn::Flatten())},
      {"cross_entropy", function([](X x) { return gc::cross_entropy(x[0], x[1]); })},
      {"cross_entropy weighted, ignoring, smoothed", function([](X x) {
         return gc::cross_entropy(
             x[0], x[1], {.ignore_label = 2, .weights = x[2], .smoothing = 0.2, .axis = 1});
       })},
      {"cross_entropy of probabilities", function([](X x) {
         return gc::cross_entropy(x[0], gc::softmax(x[1]), {.weights = x[2], .smoothing = 0.1});
       })},
      {"binary_cross_entropy", function([](X x) {
         return gc::binary_cross_entropy_with_logits(
             x[0], gc::sigmoid(x[1]), {.weights = x[2] + 1.0, .positive_weights = x[2] + 0.5});
       })},
      {"mse_loss", function([](X x) { return gc::mse_loss(x[0], x[1], gc::Reduction::sum); })},
      {"l1_loss", function([](X x) { return gc::l1_loss(x[0], x[1]); })},
      {"huber_loss",
       function([](X x) { return gc::huber_loss(x[0], x[1], 0.7, gc::Reduction::none); })},
      {"kl_div", function([](X x) { return gc::kl_div(x[0], gc::softmax(x[1])); })},
      {"kl_div of logarithms",
       function([](X x) { return gc::kl_div(x[0], x[1], {gc::Reduction::sum, true}); })},
      {"einsum", function([](X x) { return gc::einsum("b...qd,bkd,kk->...bq", x); })},
      {"indexing",
       function([](X x) { return x[0][{x[1], gc::Slice(1, {}, 2), gc::new_axis, -1, x[2]}]; })},
      {"top_k and cumsum",
       function([](X x) { return gc::tril(gc::cumsum(gc::top_k(x[0], 3, 1).first, 0), 1); })},
      {"variance", function([](X x) { return gc::variance(x[0], {0, 2}); })},
      {"fake quantising", function([](X x) {
         return gc::dequantise(gc::quantise(x[0], gc::i4, 0.125, 3), 0.125, 3);
       })},
  };
}

}  // namespace oracle
