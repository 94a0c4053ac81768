// The stack of CallOverrides of each thread.
#include <utility>

#include "base/fail.hpp"
#include "runtime/results.hpp"

namespace gradcut {
namespace {

thread_local const CallOverride* newest = nullptr;

/// Makes another override the newest while this object lives.
class Shadow {
 public:
  explicit Shadow(const CallOverride* override) : hidden_(std::exchange(newest, override)) {}
  Shadow(const Shadow&) = delete;
  Shadow& operator=(const Shadow&) = delete;
  ~Shadow() { newest = hidden_; }

 private:
  const CallOverride* hidden_;
};

}  // namespace

CallOverride::CallOverride(Wrap wrap) : wrap_(std::move(wrap)), older_(newest) {
  if (!wrap_) fail("a CallOverride needs a function");
  newest = this;
}

CallOverride::~CallOverride() { newest = older_; }

bool runtime::CallAccess::is_overridden() { return newest != nullptr; }

Results runtime::CallAccess::call_overridden(CallKind kind, const Arguments& arguments,
                                             const CallOverride::Proceed& call) {
  const CallOverride* const current = newest;
  if (current == nullptr) return call(arguments);
  // While an override runs, calls that it makes itself see only the older ones.
  const Shadow shadow(current->older_);
  return current->wrap_(kind, arguments, [&](const Arguments& passed) {
    return call_overridden(kind, passed, call);
  });
}

}  // namespace gradcut
