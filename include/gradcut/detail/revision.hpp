// How a compiled function learns that its trace is out of date. No part of the public interface.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#pragma GCC visibility push(default)
namespace gradcut::detail {

/// Counts the changes to something that traces depend on. Copies share the count.
class Revision {
 public:
  Revision();

  void change() const { ++state_->changes; }
  std::uint64_t changes() const { return state_->changes; }
  /// A number that no other Revision of the process has.
  std::uint64_t identity() const { return state_->identity; }
  /// Tells the trace that this thread is making, if any, that it depends on this revision. Changes
  /// during the trace, such as a lazy module's, do not make the trace stale unless `strict` is set.
  void watch(bool strict = false) const;

 private:
  struct State {
    std::uint64_t identity = 0;
    std::atomic<std::uint64_t> changes = 0;
  };
  std::shared_ptr<State> state_;
};

}  // namespace gradcut::detail
#pragma GCC visibility pop
