// Scaled dot-product attention and rotary embeddings, as functions that emit primitives.

#include <cmath>
#include <limits>

#include "gradcut/functional.hpp"
#include "ops/define.hpp"
#include "ops/site.hpp"

namespace gradcut {
namespace {

/// Repeats each head of the keys or values for its group of queries.
Value with_heads_of(const ops::Site& site, const Value& x, const Value& query) {
  if (x.rank() < 4 || query.rank() < 4) return x;
  const Dim own = x.dim(-3);
  const Dim wanted = query.dim(-3);
  if (!own.is_static() || !wanted.is_static() || own.size() <= 1 || own.size() >= wanted.size())
    return x;
  if (wanted.size() % own.size() != 0)
    site.refuse("the heads of {} do not divide those of {}", ops::describe(x),
                ops::describe(query));
  return gather(x, floor_div(site.arange(wanted), wanted / own), -3);
}

}  // namespace

Value attention(const Operand& query, const Value& key, const Value& value,
                const AttentionOptions& options) {
  const ops::Site site("attention", query);
  const Value q = site.real(query);
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  Value scores = matmul(q, transpose(with_heads_of(site, key, q)));
  if (options.scale) {
    scores *= *options.scale;
  } else {
    scores *= cast(1 / sqrt(cast(size(q, {-1}), f64)), scores.dtype());
  }
  if (options.causal)
    scores = where(arange_like(key, -2) <= unsqueeze(arange_like(q, -2), {1}), scores, hidden);
  if (options.mask.defined()) {
    if (is_integer(options.mask.dtype()))
      site.refuse("the mask {} must be booleans or floats: compare it with 0",
                  ops::describe(options.mask));
    scores = options.mask.dtype() == boolean ? where(options.mask, scores, hidden)
                                             : scores + cast(options.mask, scores.dtype());
  }
  return matmul(dropout(softmax(scores), options.dropout), with_heads_of(site, value, q));
}

Value rotary(const Operand& x, const RotaryOptions& options) {
  const ops::Site site("rotary", x);
  const Value value = site.real(x);
  if (value.rank() < 2 || !maybe_equal(value.dim(-1) / 2 * 2, value.dim(-1)))
    site.refuse("{} must be [..., positions, an even width]", ops::describe(value));
  const std::int64_t pair_axis = options.interleaved ? -1 : -2;
  const Value pairs = unflatten(value, -1, options.interleaved ? Shape{-1, 2} : Shape{2, -1});
  const Values halves = chunk(pairs, 2, pair_axis);

  // The angles are float64, since far positions would lose their fractions in float32.
  const Value exponents =
      cast(arange_like(pairs, options.interleaved ? -2 : -1), f64) * -2 / size(value, {-1});
  const Value positions = options.positions.defined() ? options.positions : arange_like(value, -2);
  const Value angles =
      unsqueeze(unsqueeze(cast(positions, f64), {-1}) * pow(options.base, exponents), {pair_axis});
  const Value c = cast(cos(angles), value.dtype());
  const Value s = cast(sin(angles), value.dtype());
  return reshape_like(
      concat({halves[0] * c - halves[1] * s, halves[1] * c + halves[0] * s}, pair_axis), value);
}

}  // namespace gradcut
