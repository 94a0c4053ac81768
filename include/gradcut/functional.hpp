// The layers of neural networks as plain functions. Weights have PyTorch's layouts, and images are
// [batch, channels, spatial dims...]. An undefined weight or bias is left out.
#pragma once

#include <optional>

#include "gradcut/ops.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// x weight^T + bias.
Value linear(const Operand& x, const Value& weight, const Value& bias = {});

/// The exact GELU, or its approximation.
enum class GeluForm : std::uint8_t { erf, tanh };
/// The activations follow PyTorch's formulas.
Value gelu(const Operand& x, GeluForm form = GeluForm::erf);
Value silu(const Operand& x);
Value mish(const Operand& x);
/// `slope` may be a parameter, which makes it PReLU.
Value leaky_relu(const Operand& x, const Operand& slope = 0.01);
Value elu(const Operand& x, double alpha = 1);
Value selu(const Operand& x);
Value softplus(const Operand& x);
Value log_sigmoid(const Operand& x);
Value relu6(const Operand& x);
Value hard_sigmoid(const Operand& x);
Value hard_swish(const Operand& x);
/// The first half of an axis times the sigmoid of the second.
Value glu(const Operand& x, std::int64_t axis = -1);
/// Softmax along an axis. A row that is all minus infinity gives zeros.
Value softmax(const Operand& x, std::int64_t axis = -1);
/// The logarithm of softmax, computed without overflow.
Value log_softmax(const Operand& x, std::int64_t axis = -1);

/// In training, zeroes each element with this probability and scales the rest to keep the mean.
Value dropout(const Operand& x, double probability);

// Windows slide over 1 to 3 spatial dims. Each list has an entry for every spatial dim, or one
// entry for all. Padding may also have two entries for each dim: first all the amounts before, then
// all the amounts after.

/// Options of `conv` and `conv_transpose`.
struct ConvOptions {
  Ints stride = {1};
  Ints padding = {0};
  Ints dilation = {1};
  std::int64_t groups = 1;
  /// Lengthens the result at its end. Only `conv_transpose` uses it.
  Ints output_padding = {0};
};
/// Convolution. `weight` is [outputs, channels / groups, window...].
Value conv(const Operand& x, const Value& weight, const Value& bias = {},
           const ConvOptions& options = {});
/// Transposed convolution. `weight` is [channels, outputs / groups, window...].
Value conv_transpose(const Operand& x, const Value& weight, const Value& bias = {},
                     const ConvOptions& options = {});

/// Options of `max_pool` and `avg_pool`.
struct PoolOptions {
  /// The stride is by default the window's size.
  Ints stride = {};
  Ints padding = {0};
  Ints dilation = {1};
  /// Keeps a last window that hangs over the end.
  bool ceil_mode = false;
  /// Whether an average counts the padding as zeros.
  bool count_padding = true;
};
/// The maximum of each window. The first largest element gets the gradient.
Value max_pool(const Operand& x, const Ints& window, const PoolOptions& options = {});
/// Like `max_pool`, and also returns the int64 position of each maximum within its channel.
std::pair<Value, Value> max_pool_with_indices(const Operand& x, const Ints& window,
                                              const PoolOptions& options = {});
/// The mean of each window.
Value avg_pool(const Operand& x, const Ints& window, const PoolOptions& options = {});
/// Averages over windows that give spatial dims of these sizes.
Value adaptive_avg_pool(const Operand& x, const Ints& sizes);

/// How `resize` samples between elements.
enum class Interpolation : std::uint8_t { nearest, linear };
/// Options of `resize` and `upsample`.
struct ResizeOptions {
  Interpolation mode = Interpolation::nearest;
  /// For `linear`: the first and last elements keep their values.
  bool align_corners = false;
};
/// Samples `x` at spatial dims of these sizes.
Value resize(const Operand& x, const Shape& sizes, const ResizeOptions& options = {});
/// Makes each spatial dim longer by its factor.
Value upsample(const Operand& x, const Ints& factors, const ResizeOptions& options = {});

/// Options of `batch_norm`. The momentum is the batch's share of the new running statistics.
struct BatchNormOptions {
  double momentum = 0.1;
  double epsilon = 1e-5;
  /// Uses the running statistics, as eval does, in training too.
  bool frozen = false;
};
/// Normalises each channel. In training it uses the batch's statistics and updates the two buffers,
/// the variance with its unbiased estimate; in eval it uses the buffers. Without buffers it always
/// uses the batch's.
Value batch_norm(const Operand& x, const Value& scale, const Value& bias, const Value& running_mean,
                 const Value& running_variance, const BatchNormOptions& options = {});

/// Options of `layer_norm` and `rms_norm`.
struct NormOptions {
  double epsilon = 1e-5;
  /// How many of the last dims are normalised together.
  std::int64_t dims = 1;
};
/// Subtracts the mean of the last dims, and divides by their standard deviation.
Value layer_norm(const Operand& x, const Value& scale = {}, const Value& bias = {},
                 const NormOptions& options = {});
/// Divides by the root of the mean square.
Value rms_norm(const Operand& x, const Value& scale = {}, const NormOptions& options = {});
/// Normalises each group of channels of each example. `scale` and `bias` have one element for each
/// channel.
Value group_norm(const Operand& x, std::int64_t groups, const Value& scale = {},
                 const Value& bias = {}, double epsilon = 1e-5);

/// Options of `attention`.
struct AttentionOptions {
  /// The mask: booleans that are true where a query may attend to a key, or floats that are added
  /// to the scores.
  Value mask = {};
  /// If true, query i attends only to keys 0 to i.
  bool causal = false;
  /// The factor of the scores. By default it is one over the square root of the last dim of the
  /// queries.
  std::optional<double> scale = {};
  /// The dropout probability of the attention weights.
  double dropout = 0;
};
/// Scaled dot-product attention: softmax(q k^T scale + mask) v over the last two dims. A fully
/// masked query gives zeros. With four dims or more, keys and values may have fewer heads (dim -3)
/// than the queries, which is grouped-query attention.
Value attention(const Operand& query, const Value& key, const Value& value,
                const AttentionOptions& options = {});

/// Options of `rotary`.
struct RotaryOptions {
  double base = 10000;
  /// Rotates the pairs of elements (0, 1), (2, 3) and so on. By default the two halves are paired.
  bool interleaved = false;
  /// The positions, by default 0, 1, 2 and so on. They must broadcast to `x` without its last dim.
  Value positions = {};
};
/// Rotary position embedding of [..., positions, width].
Value rotary(const Operand& x, const RotaryOptions& options = {});

}  // namespace gradcut
#pragma GCC visibility pop
