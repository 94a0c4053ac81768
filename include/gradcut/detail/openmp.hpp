// Running calls on a host's OpenMP threads. No part of the public interface.
#pragma once

#pragma GCC visibility push(default)
namespace gradcut::detail {

/// Entry points of an OpenMP runtime that the host has loaded.
struct OpenMp {
  /// `GOMP_parallel`, which LLVM's and Intel's runtimes have too.
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*get_thread_num)() = nullptr;
  int (*get_max_threads)() = nullptr;
};

/// While it lives, this thread's calls take their helpers from the runtime, unless that is null.
/// OpenMP's threads spin for milliseconds after each region, so they would keep TBB's off the
/// cores.
class OpenMpScope {
 public:
  explicit OpenMpScope(const OpenMp* runtime);
  OpenMpScope(const OpenMpScope&) = delete;
  OpenMpScope& operator=(const OpenMpScope&) = delete;
  ~OpenMpScope();

 private:
  const OpenMp* outer_;
};

}  // namespace gradcut::detail
#pragma GCC visibility pop
