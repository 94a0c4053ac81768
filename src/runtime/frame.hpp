// Where the buffers of one plan lie in one scope. The plan of each nested block has a frame too.
#pragma once

#include <chrono>
#include <map>

#include "backend/threads.hpp"
#include "compile/executable.hpp"

namespace gradcut::runtime {

using compiler::Executable;

class Checker;
class Profiler;

/// The values that a `while` has saved, one for each iteration. The memory is reused across calls.
class Stack {
 public:
  void clear() { iterations_ = 0; }
  /// Returns the address of a new item. Earlier items may move.
  std::byte* push(std::size_t item_bytes, Queue* queue);
  std::byte* item(std::size_t iteration, std::size_t item_bytes) const {
    return memory_.get() + iteration * item_bytes;
  }
  std::size_t iterations() const { return iterations_; }
  std::size_t capacity() const { return capacity_; }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t capacity_ = 0;
  std::size_t iterations_ = 0;
};

/// What all frames of a scope share.
struct ExecutionContext {
  std::byte* scratch = nullptr;
  /// The distance in bytes from one worker's scratch to the next.
  std::size_t scratch_stride = 0;
  std::size_t workers = 1;
  /// Null unless checked mode is on.
  Checker* checker = nullptr;
  /// While a half runs, `team` is set if there are several workers, and `profiler` if it is
  /// profiled.
  backend::Team* team = nullptr;
  Profiler* profiler = nullptr;
  /// When the last half of a brief plan ended.
  std::chrono::steady_clock::time_point last_end = {};
};

struct Frame {
  Frame(const Executable& plan, std::byte* arena, ExecutionContext& shared);
  std::size_t stack_bytes() const;

  const Executable& executable;
  ExecutionContext& context;
  /// The first byte of each buffer of the plan, and of each operand of each step.
  std::vector<std::byte*> buffers;
  std::vector<void*> operands;
  std::vector<Frame> blocks;
  /// False for a loop's body after its first iteration.
  bool is_fresh = true;
  /// The stacks of while loops, keyed by the zero-byte buffer that stands for each in the plan.
  std::map<plan::BufferId, Stack> stacks;
};

}  // namespace gradcut::runtime
