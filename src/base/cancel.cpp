#include "gradcut/cancel.hpp"

#include "base/fail.hpp"

namespace gradcut {
namespace {

thread_local const CancelScope* innermost = nullptr;

}  // namespace

CancelScope::CancelScope(std::function<bool()> is_cancelled)
    : is_cancelled_(std::move(is_cancelled)), outer_(innermost) {
  if (!is_cancelled_) fail("a CancelScope needs a function");
  innermost = this;
}

CancelScope::~CancelScope() { innermost = outer_; }

void detail::throw_if_cancelled() {
  for (const CancelScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (scope->is_cancelled_()) throw Cancelled();
  }
}

}  // namespace gradcut
