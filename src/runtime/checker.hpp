// Checked mode.
//
// Each step runs on guarded copies of its operands, so an op that breaks its schema harms nothing
// and every write is visible. Reads are detected by their effect: a custom op runs again with a
// different poison pattern in the memory that it must not read, and has to give the same outputs.
#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <string>

#include "compile/executable.hpp"
#include "gradcut/checked.hpp"
#include "runtime/guarded.hpp"

namespace gradcut::runtime {

using compiler::Executable;

/// What GRADCUT_CHECKED asks for.
std::optional<CheckedMode> checks_from_environment();

class Checker {
 public:
  explicit Checker(const CheckedMode& options) : options_(options) {}

  /// Runs one step with checks, instead of calling its kernel directly. A mutex serialises all
  /// steps.
  void run(const plan::Plan& plan, const Executable::Step& step, const backend::Launch& launch);

  CheckLog log() const;
  void reset_log();

 private:
  /// Memory that a custom op was once given, and could have kept a pointer to.
  struct Released {
    std::string name;
    Guarded memory;
  };
  class Trial;

  void find_forbidden_reads(const Trial& first, const backend::Launch& launch,
                            std::deque<Trial>& repeats);
  void release(Trial& trial);

  CheckedMode options_;
  mutable std::recursive_mutex mutex_;
  CheckLog log_;
  std::deque<Released> released_;
  std::size_t released_bytes_ = 0;
};

}  // namespace gradcut::runtime
