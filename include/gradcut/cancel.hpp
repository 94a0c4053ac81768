// Ending long work early.
#pragma once

#include <functional>
#include <stdexcept>

#pragma GCC visibility push(default)
namespace gradcut {

/// The exception that cancelled work throws. It does not derive from Error, since no input was bad.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the work was cancelled") {}
};

namespace detail {
void throw_if_cancelled();
}

/// While a CancelScope lives, this thread's imports, passes and calls poll `is_cancelled` between
/// their steps, and throw Cancelled if it returns true. A cancelled call has changed no state.
/// Scopes nest.
class CancelScope {
 public:
  /// `is_cancelled` runs on this thread, often, and must not call gradcut. It may throw an
  /// exception of its own.
  explicit CancelScope(std::function<bool()> is_cancelled);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

 private:
  friend void detail::throw_if_cancelled();
  std::function<bool()> is_cancelled_;
  const CancelScope* outer_;
};

}  // namespace gradcut
#pragma GCC visibility pop
