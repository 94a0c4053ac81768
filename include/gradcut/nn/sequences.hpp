// Layers over sequences. They take [batch, positions, features], as PyTorch's do with
// `batch_first`.
#pragma once

#include <functional>
#include <optional>

#include "gradcut/nn/layers.hpp"
#include "gradcut/nn/norms.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

/// Of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  bool causal = false;
  /// Fewer heads for keys and values, each serving a group of the queries'.
  std::optional<std::int64_t> key_heads = {};
  /// Turns the queries and keys of each head.
  std::optional<RotaryOptions> rotary = {};
  double dropout = 0;
  bool bias = true;
  /// Of the keys and values that come in, where they differ from the queries'.
  std::optional<std::int64_t> key_width = {};
  std::optional<std::int64_t> value_width = {};
};

/// Its inputs are (x), (x, mask), (query, key, value) or (query, key, value, mask). A mask
/// broadcasts to [batch, heads, queries, keys]; a boolean one is true where a query may look.
class MultiheadAttention : public Layer {
 public:
  MultiheadAttention(std::int64_t width, std::int64_t heads,
                     const MultiheadAttentionOptions& options = {});

  /// The projections of queries, keys and values: as one, or as three where their widths differ.
  Parameter& in_proj_weight;
  Parameter& q_proj_weight;
  Parameter& k_proj_weight;
  Parameter& v_proj_weight;
  Parameter& in_proj_bias;
  Linear& out_proj;

 protected:
  Values forward_many(const Values& inputs) override;

 private:
  Values project(const Values& inputs) const;

  MultiheadAttentionOptions options_;
  std::int64_t head_width_;
  /// Of the three projections.
  Shape widths_;
};

/// Of `TransformerBlock`.
struct TransformerBlockOptions {
  /// Of the perceptron's hidden layer.
  std::int64_t hidden = 2048;
  double dropout = 0.1;
  /// By default ReLU.
  std::function<Value(const Value&)> activation = {};
  /// Normalises the input of each residual branch, and not its sum.
  bool norm_first = false;
  double epsilon = 1e-5;
  bool bias = true;
  /// Its `dropout` and `bias` are those above.
  MultiheadAttentionOptions attention = {};
};

/// Self-attention and a perceptron, each with a residual connection and a norm: PyTorch's
/// TransformerEncoderLayer. Its inputs are (x) or (x, mask).
class TransformerBlock : public Layer {
 public:
  TransformerBlock(std::int64_t width, std::int64_t heads,
                   const TransformerBlockOptions& options = {});

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 protected:
  Values forward_many(const Values& inputs) override;

 private:
  TransformerBlockOptions options_;
};

/// Of `LSTM` and `GRU`.
struct RecurrentOptions {
  std::int64_t layers = 1;
  bool bias = true;
  /// Between layers.
  double dropout = 0;
  bool bidirectional = false;
};

/// What LSTM and GRU share. The inputs of `call` are x and perhaps the first states. It returns the
/// last layer's output at each position, then the last states. Each state is
/// [layers * directions, batch, hidden].
class Recurrent : public Layer {
 protected:
  Recurrent(std::int64_t gates, std::size_t states, std::int64_t inputs, std::int64_t hidden,
            const RecurrentOptions& options);
  Values forward_many(const Values& inputs) override;
  /// The next states, from the projections of the input and of the first state.
  virtual Values step(const Value& from_input, const Value& from_state,
                      const Values& states) const = 0;

 private:
  /// For one layer in one direction.
  struct Weights {
    Parameter& input;
    Parameter& state;
    Parameter& input_bias;
    Parameter& state_bias;
  };

  std::size_t states_;
  std::int64_t hidden_;
  RecurrentOptions options_;
  std::vector<Weights> weights_;
};

/// Its states are h and c.
class LSTM : public Recurrent {
 public:
  LSTM(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options = {})
      : Recurrent(4, 2, inputs, hidden, options) {}

 protected:
  Values step(const Value& from_input, const Value& from_state,
              const Values& states) const override;
};

/// Its one state is h.
class GRU : public Recurrent {
 public:
  GRU(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options = {})
      : Recurrent(3, 1, inputs, hidden, options) {}

 protected:
  Values step(const Value& from_input, const Value& from_state,
              const Values& states) const override;
};

}  // namespace gradcut::nn
#pragma GCC visibility pop
