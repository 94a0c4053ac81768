// The host program may have changed the rounding mode, may flush subnormal numbers, or may trap on
// an overflow. None of that may reach our kernels, and the flags that they raise must not reach the
// host.
#pragma once

#include <cfenv>

namespace gradcut {

/// A guard that gives this thread the default floating-point environment, and restores the old one.
class DefaultFloatState {
 public:
  DefaultFloatState(const DefaultFloatState&) = delete;
  DefaultFloatState& operator=(const DefaultFloatState&) = delete;

#if defined(__x86_64__)
  // Saving the x87's state too would take as long as a whole small call, and calls do not use it.
  DefaultFloatState() : before_(__builtin_ia32_stmxcsr()) {
    if ((before_ & ~flags) != usual) __builtin_ia32_ldmxcsr(usual);
  }
  ~DefaultFloatState() {
    if (__builtin_ia32_stmxcsr() != before_) __builtin_ia32_ldmxcsr(before_);
  }

 private:
  static constexpr unsigned flags = 0x3f;
  static constexpr unsigned usual = 0x1f80;
  unsigned before_;
#else
  DefaultFloatState() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatState() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
#endif
};

}  // namespace gradcut
