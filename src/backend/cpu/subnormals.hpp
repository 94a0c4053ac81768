// Many processors take a hundred times as long over a product with a subnormal number.
#pragma once

#include <cstdint>

namespace gradcut::backend::cpu {

/// While this object lives, the thread reads and writes subnormal floats as zeros. The previous
/// mode is then restored, so the host and custom ops never see the setting.
class FlushSubnormals {
 public:
  explicit FlushSubnormals(bool flushes) : before_(read()), flushes_(flushes) {
    if (flushes_) write(before_ | bits);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() {
    if (flushes_) write(before_);
  }

 private:
#if defined(__x86_64__)
  using Word = std::uint32_t;
  static constexpr Word bits = 0x8040;  // FTZ and DAZ of MXCSR
  static Word read() { return __builtin_ia32_stmxcsr(); }
  static void write(Word word) { __builtin_ia32_ldmxcsr(word); }
#elif defined(__aarch64__)
  using Word = std::uint64_t;
  static constexpr Word bits = Word{1} << 24;  // FZ of FPCR
  static Word read() {
    Word word = 0;
    asm volatile("mrs %0, fpcr" : "=r"(word));
    return word;
  }
  static void write(Word word) { asm volatile("msr fpcr, %0" : : "r"(word)); }
#else
  using Word = std::uint32_t;
  static constexpr Word bits = 0;
  static Word read() { return 0; }
  static void write(Word /*word*/) {}
#endif

  Word before_;
  bool flushes_;
};

}  // namespace gradcut::backend::cpu
