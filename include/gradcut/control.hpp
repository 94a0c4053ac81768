// Branches and loops that are decided when the program runs. Each body is called once, to build a
// nested block. It may read any value from outside, and its own values end with it.
#pragma once

#include <functional>
#include <optional>

#include "gradcut/value.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Runs one branch, chosen by a boolean of one element. Both must return the same types.
Values cond(const Operand& predicate, const std::function<Values()>& if_true,
            const std::function<Values()>& if_false);
Value cond(const Operand& predicate, const std::function<Value()>& if_true,
           const std::function<Value()>& if_false);

/// Options of `while_loop`.
struct WhileOptions {
  /// The loop ends after so many iterations, whatever its condition says.
  std::optional<std::int64_t> limit = {};
};
/// `carry = body(carry)` for as long as `condition(carry)` holds. The types must stay as they are.
/// It has first derivatives only.
Values while_loop(const Values& initial, const std::function<Value(const Values&)>& condition,
                  const std::function<Values(const Values&)>& body,
                  const WhileOptions& options = {},
                  std::source_location where = std::source_location::current());

/// What one iteration of a `scan` returns, and what the whole `scan` returns.
struct Scanned {
  Values carry;
  Values outputs = {};
};
/// Options of `scan`.
struct ScanOptions {
  /// Goes from the last item to the first. The outputs stay in the order of the items.
  bool reverse = false;
  /// The number of iterations, where there is no sequence to give it.
  std::optional<Dim> length = {};
};
/// Runs `body` once for each position along the first dim of the sequences. Returns the last carry,
/// and each output of `body` stacked along a new first dim.
Scanned scan(const Values& initial, const Values& sequences,
             const std::function<Scanned(const Values& carry, const Values& items)>& body,
             const ScanOptions& options = {},
             std::source_location where = std::source_location::current());

}  // namespace gradcut
#pragma GCC visibility pop
