// Normalising layers.
#pragma once

#include <optional>

#include "gradcut/attributes.hpp"
#include "gradcut/nn/module.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

/// Options of `BatchNorm`.
struct BatchNormLayerOptions {
  double momentum = 0.1;
  double epsilon = 1e-5;
  /// Whether the layer has a weight and a bias.
  bool affine = true;
  bool track_running_stats = true;
};
/// Batch normalisation, for any number of spatial dims.
class BatchNorm : public Layer {
 public:
  /// `channels` may be `lazy`.
  explicit BatchNorm(std::int64_t channels, const BatchNormLayerOptions& options = {});

  Parameter& weight;
  Parameter& bias;
  Parameter& running_mean;
  Parameter& running_var;
  Parameter& num_batches_tracked;

 protected:
  void initialise(const Values& inputs) override;
  Value forward(Value x) override;

 private:
  void size_for(std::int64_t channels);

  BatchNormLayerOptions options_;
};

/// Options of `LayerNorm`, `RMSNorm` and `GroupNorm`.
struct NormLayerOptions {
  /// Epsilon is by default 1e-5, and in RMSNorm the machine epsilon of the input's dtype.
  std::optional<double> epsilon = {};
  /// Whether the layer has a weight. It then has a bias too, unless it is an RMSNorm or `bias` is
  /// false.
  bool affine = true;
  bool bias = true;
};

/// Normalises over the last dims, whose sizes the constructor takes.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Ints& sizes, const NormLayerOptions& options = {});
  explicit LayerNorm(std::int64_t width, const NormLayerOptions& options = {})
      : LayerNorm(Ints{width}, options) {}

  Parameter& weight;
  Parameter& bias;

 protected:
  Value forward(Value x) override;

 private:
  std::int64_t dims_;
  double epsilon_;
};

/// Divides by the root mean square of the last dims, whose sizes the constructor takes.
class RMSNorm : public Layer {
 public:
  explicit RMSNorm(const Ints& sizes, const NormLayerOptions& options = {});
  explicit RMSNorm(std::int64_t width, const NormLayerOptions& options = {})
      : RMSNorm(Ints{width}, options) {}

  Parameter& weight;

 protected:
  Value forward(Value x) override;

 private:
  std::int64_t dims_;
  std::optional<double> epsilon_;
};

/// Normalises each group of channels of each example.
class GroupNorm : public Layer {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const NormLayerOptions& options = {});

  Parameter& weight;
  Parameter& bias;

 protected:
  Value forward(Value x) override;

 private:
  std::int64_t groups_;
  double epsilon_;
};

}  // namespace gradcut::nn
#pragma GCC visibility pop
