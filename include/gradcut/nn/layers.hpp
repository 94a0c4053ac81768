// The layers with weights that take one input: linear, embedding, convolution and PReLU.
#pragma once

#include <optional>

#include "gradcut/functional.hpp"
#include "gradcut/nn/module.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;
};
/// x weight^T + bias, where `weight` is [outputs, inputs].
class Linear : public Layer {
 public:
  /// `inputs` may be `lazy`.
  Linear(std::int64_t inputs, std::int64_t outputs, const LinearOptions& options = {});

  Parameter& weight;
  Parameter& bias;

 protected:
  void initialise(const Values& inputs) override;
  Value forward(Value x) override;

 private:
  std::int64_t outputs_;
};

/// Options of `Embedding`.
struct EmbeddingOptions {
  /// This row starts as zeros and gets no gradient.
  std::optional<std::int64_t> padding_index = {};
};
/// Gives a row of `weight` for each integer.
class Embedding : public Layer {
 public:
  Embedding(std::int64_t count, std::int64_t width, const EmbeddingOptions& options = {});

  Parameter& weight;

 protected:
  Value forward(Value x) override;

 private:
  std::optional<std::int64_t> padding_index_;
};

/// Options of the convolution layers. The lists are as in `gradcut::ConvOptions`.
struct ConvLayerOptions {
  Ints stride = {1};
  Ints padding = {0};
  Ints dilation = {1};
  std::int64_t groups = 1;
  Ints output_padding = {0};
  bool bias = true;
  /// A transposed convolution pads with zeros only.
  PadMode padding_mode = PadMode::constant;
};
/// The base class of Conv1d to Conv3d and of ConvTranspose1d to ConvTranspose3d.
class Convolution : public Layer {
 public:
  Parameter& weight;
  Parameter& bias;

 protected:
  Convolution(std::size_t dims, bool is_transposed, std::int64_t inputs, std::int64_t outputs,
              Ints window, ConvLayerOptions options);
  void initialise(const Values& inputs) override;
  Value forward(Value x) override;

 private:
  void size_for(std::int64_t inputs);

  bool is_transposed_;
  std::int64_t outputs_;
  Ints window_;
  ConvLayerOptions options_;
};

/// A convolution layer. `inputs` may be `lazy`. `window` (the kernel size) has an entry for each
/// spatial dim, or one for all.
template <std::size_t Dims, bool Transposed>
struct Conv : Convolution {
  Conv(std::int64_t inputs, std::int64_t outputs, const Ints& window,
       const ConvLayerOptions& options = {})
      : Convolution(Dims, Transposed, inputs, outputs, window, options) {}
  Conv(std::int64_t inputs, std::int64_t outputs, std::int64_t window,
       const ConvLayerOptions& options = {})
      : Convolution(Dims, Transposed, inputs, outputs, {window}, options) {}
};
using Conv1d = Conv<1, false>;
using Conv2d = Conv<2, false>;
using Conv3d = Conv<3, false>;
using ConvTranspose1d = Conv<1, true>;
using ConvTranspose2d = Conv<2, true>;
using ConvTranspose3d = Conv<3, true>;

/// A leaky ReLU whose slopes are trained.
class PReLU : public Layer {
 public:
  /// `slopes` is 1 for a shared slope, or else the number of channels.
  explicit PReLU(std::int64_t slopes = 1, double initial = 0.25);

  Parameter& weight;

 protected:
  Value forward(Value x) override;
};

}  // namespace gradcut::nn
#pragma GCC visibility pop
