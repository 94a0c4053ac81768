// Prepacks a weight once, however many steps and loop iterations use it.
#pragma once

#include <map>
#include <vector>

#include "backend/backend.hpp"

namespace gradcut::compiler {

/// Gives steps their workspaces, in the order that they run.
class Prepacker {
 public:
  /// In the body of a loop, the sources from `first_invariant` on are the same on every iteration.
  Prepacker(plan::Plan& plan, std::size_t first_invariant, bool shares);

  /// The estimated number of reads of each slot, for `StepView`.
  std::span<const std::uint32_t> reads() const { return reads_; }
  /// Gives a step its workspace. A kernel that can reuse an earlier step's packed operand skips its
  /// first phase.
  void assign(std::size_t index, backend::Kernel& kernel);

 private:
  struct Packed {
    plan::Slot slot;
    plan::BufferId workspace;
    std::size_t last_use;
  };

  bool is_invariant(plan::BufferId buffer) const;

  plan::Plan& plan_;
  std::size_t first_invariant_;
  bool shares_;
  std::vector<std::uint32_t> reads_;
  /// The packed operands, keyed by their source buffer. Writing that buffer invalidates them.
  std::multimap<plan::BufferId, Packed> packed_;
};

}  // namespace gradcut::compiler
