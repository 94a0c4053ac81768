// Scaled dot-product attention, as a function that emits primitives.
#include <limits>

#include "ops/define.hpp"
#include "ops/site.hpp"

namespace gradcut {

Value attention(const Operand& query, const Value& key, const Value& value,
                const AttentionOptions& options) {
  const ops::Site site("attention", query);
  const Value q = site.real(query);
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  Value scores = matmul(q, transpose(key));
  if (options.scale) {
    scores *= *options.scale;
  } else {
    scores *= cast(1 / sqrt(cast(size(q, {-1}), f64)), scores.dtype());
  }
  if (options.causal) {
    // A sum has the shape that is needed here; being read for that alone, it is never computed.
    const auto positions = [](const Value& x) {
      Ints others = ops::Site("attention", x).axes({}, x.rank());
      others.erase(others.end() - 2);
      return iota_like(sum(x, others));
    };
    scores = where(positions(key) <= unsqueeze(positions(q), {1}), scores, hidden);
  }
  if (options.mask.defined()) {
    scores = options.mask.dtype() == boolean ? where(options.mask, scores, hidden)
                                             : scores + cast(options.mask, scores.dtype());
  }
  return matmul(softmax(scores), value);
}

}  // namespace gradcut
