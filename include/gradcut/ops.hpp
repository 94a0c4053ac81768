// The functions that append ops to a program. Operands broadcast as in NumPy, a negative axis
// counts from the end, and a bad operand throws an Error that names the line.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <source_location>
#include <string_view>
#include <vector>

#include "gradcut/attributes.hpp"
#include "gradcut/value.hpp"

namespace gradcut {

/// Appends any op by its name, such as a custom one, to the program that the operands belong to.
std::vector<Value> apply(std::string_view op, const std::vector<Value>& operands,
                         Attributes attributes = {},
                         std::source_location where = std::source_location::current());

// Arithmetic. `/` gives floats. `floor_div` and `%` round toward minus infinity.
Value operator+(const Operand& x);
Value operator-(const Operand& x);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);
Value floor_div(const Operand& a, const Operand& b);
Value pow(const Operand& base, const Operand& exponent);
/// A tie shares its gradient equally.
Value maximum(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);

// Bitwise on integers, logical on booleans.
Value operator~(const Operand& x);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<<(const Operand& a, const Operand& b);
Value operator>>(const Operand& a, const Operand& b);

// Comparisons give booleans.
Value operator==(const Operand& a, const Operand& b);
Value operator!=(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);

// Compound assignment rebinds the handle; the old value stays as it was.
Value& operator+=(Value& a, const Operand& b);
Value& operator-=(Value& a, const Operand& b);
Value& operator*=(Value& a, const Operand& b);
Value& operator/=(Value& a, const Operand& b);
Value& operator%=(Value& a, const Operand& b);
Value& operator&=(Value& a, const Operand& b);
Value& operator|=(Value& a, const Operand& b);
Value& operator^=(Value& a, const Operand& b);
Value& operator<<=(Value& a, const Operand& b);
Value& operator>>=(Value& a, const Operand& b);

Value abs(const Operand& x);
Value relu(const Operand& x);
// These four have a zero gradient. `round` takes halves to the even neighbour.
Value sign(const Operand& x);
Value floor(const Operand& x);
Value ceil(const Operand& x);
Value round(const Operand& x);
// These take integers to float32 first.
Value exp(const Operand& x);
Value log(const Operand& x);
Value sqrt(const Operand& x);
Value tanh(const Operand& x);
Value sigmoid(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);
Value erf(const Operand& x);

Value where(const Operand& condition, const Operand& if_true, const Operand& if_false);
/// Returns `x` itself if it has the dtype. Floats become integers by truncation, and saturate.
Value cast(const Operand& x, DType dtype);
Value stop_gradient(const Operand& x);
/// The first in `Function::forward` and `run`, the second in `eval`. The other is never computed.
Value by_mode(const Operand& training, const Operand& evaluating);

Value zeros_like(const Operand& x);
Value ones_like(const Operand& x);
/// Each element's position in row-major order, as int64.
Value iota_like(const Operand& x);
/// The product of some dims (all, if none is given) as an int64 scalar.
Value size(const Operand& x, const Ints& axes = {});
/// float32 numbers in [0, 1), new at each call and the same when recomputed.
Value uniform_like(const Operand& x);

// Reductions over some axes, or over all if none is given.
Value sum(const Operand& x, const Ints& axes = {}, bool keep_dims = false);
Value mean(const Operand& x, const Ints& axes = {}, bool keep_dims = false);
Value prod(const Operand& x, const Ints& axes = {}, bool keep_dims = false);
/// Ties share the gradient equally.
Value max(const Operand& x, const Ints& axes = {}, bool keep_dims = false);
Value min(const Operand& x, const Ints& axes = {}, bool keep_dims = false);
/// The L2 norm. Its gradient at zero is zero.
Value norm(const Operand& x, const Ints& axes = {}, bool keep_dims = false);
/// The index of the first largest element.
Value argmax(const Operand& x, std::int64_t axis = -1);

/// As in NumPy: leading dims are batches and broadcast. A `transpose` of an operand costs nothing.
Value matmul(const Operand& a, const Operand& b);

// Views. They copy nothing where the op that reads them can take strides.
/// One dim may be -1.
Value reshape(const Operand& x, const Shape& shape);
/// Merges the dims from `first` to `last`.
Value flatten(const Operand& x, std::int64_t first = 0, std::int64_t last = -1);
/// Inserts dims of 1 at these axes of the result.
Value unsqueeze(const Operand& x, const Ints& axes);
Value squeeze(const Operand& x, const Ints& axes);
Value transpose(const Operand& x, std::int64_t first = -2, std::int64_t second = -1);
Value permute(const Operand& x, const Ints& order);
Value broadcast(const Operand& x, const Shape& shape);
/// Python's `start:stop:step` along one axis. `to_end` and `-to_end` lie beyond either end.
Value slice(const Operand& x, std::int64_t axis, const Dim& start, const Dim& stop,
            std::int64_t step = 1);
inline constexpr std::int64_t to_end = std::numeric_limits<std::int64_t>::max();

// The same with another value's shape, which may be unknown until the call. It is read for its
// shape alone. `sum_to_like` undoes broadcasting.
Value reshape_like(const Operand& x, const Value& like);
Value broadcast_like(const Operand& x, const Value& like);
Value sum_to_like(const Operand& x, const Value& like);

Value concat(const std::vector<Value>& parts, std::int64_t axis,
             std::source_location where = std::source_location::current());
Value stack(const std::vector<Value>& parts, std::int64_t axis = 0,
            std::source_location where = std::source_location::current());

// Indexing. A negative index counts from the end, and one out of range is an error of the call.
/// Picks whole slices: the axis is replaced by the dims of `indices`.
Value gather(const Operand& x, const Operand& indices, std::int64_t axis = 0);
/// Picks single elements: `indices` has the rank of `x` and the shape of the result.
Value take_along_axis(const Operand& x, const Operand& indices, std::int64_t axis);
enum class Combine : std::uint8_t { replace, add, multiply };
/// `x` with `updates` combined into the elements that `take_along_axis` would pick.
/// Where indices repeat, `replace` keeps the last.
Value scatter(const Operand& x, const Operand& indices, const Operand& updates, std::int64_t axis,
              Combine combine = Combine::replace);

/// A row that is all minus infinity gives zeros.
Value softmax(const Operand& x, std::int64_t axis = -1);
Value log_softmax(const Operand& x, std::int64_t axis = -1);

enum class Reduction : std::uint8_t { mean, sum, none };

struct CrossEntropyOptions {
  /// Rows with this label add nothing to the loss, and do not count toward the mean.
  std::int64_t ignore_label = -100;
  Reduction reduction = Reduction::mean;
};
/// The classes are the last dim of `logits`; the integer labels have its other dims.
Value cross_entropy(const Operand& logits, const Operand& labels,
                    const CrossEntropyOptions& options = {});

/// In training, zeroes each element with this probability and scales the rest to keep the mean.
Value dropout(const Operand& x, double probability);

struct BatchNormOptions {
  double momentum = 0.1;
  double epsilon = 1e-5;
};
/// Normalises each channel (axis 1). In training it uses the batch's statistics and updates the two
/// buffers, the variance with its unbiased estimate; in eval it uses the buffers.
Value batch_norm(const Operand& x, const Value& scale, const Value& bias, const Value& running_mean,
                 const Value& running_variance, const BatchNormOptions& options = {});

struct AttentionOptions {
  /// Booleans that are true where a query may look, or floats that are added to the scores.
  Value mask = {};
  /// Query i looks at keys 0 to i.
  bool causal = false;
  /// By default one over the square root of the last dim of the queries.
  std::optional<double> scale = {};
};
/// softmax(q k^T scale + mask) v over the last two dims. A fully masked query gives zeros.
Value attention(const Operand& query, const Value& key, const Value& value,
                const AttentionOptions& options = {});

/// Each list has an entry for every spatial dim, or one for all.
struct PoolOptions {
  /// By default the window's size.
  Ints stride = {};
  Ints padding = {0};
  Ints dilation = {1};
};
/// `x` is [batch, channels, spatial dims...]. The first largest element gets the gradient.
Value max_pool(const Operand& x, const Ints& window, const PoolOptions& options = {});

}  // namespace gradcut
