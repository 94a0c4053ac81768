// A plan is pure data: steps in order, the slots that they read and write, and where each buffer
// is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <vector>

#include "base/layout.hpp"
#include "ir/graph.hpp"

namespace gradcut::plan {

using ir::none;
using BufferId = std::uint32_t;
using SlotId = std::uint32_t;

struct Buffer {
  enum class Kind : std::uint8_t {
    arena,
    /// A tensor of the caller's: an input, a seed, a parameter or a buffer of the program.
    bound,
    /// A tensor that the caller gets.
    result,
    constant,
    random_key,
    /// It has become part of another.
    merged,
  };

  Kind kind = Kind::arena;
  std::size_t bytes = 0;
  /// For a constant: memory that the plan's programs own.
  void* data = nullptr;
  /// In the arena: its place, and the first and last stage that use it.
  std::size_t offset = 0;
  std::uint32_t first_stage = none;
  std::uint32_t last_stage = 0;
};

/// A value as a step sees it. One that is read for its shape alone has no buffer.
struct Slot {
  BufferId buffer = none;
  DType dtype = f32;
  Layout layout;

  bool operator==(const Slot& other) const = default;
};

struct Step {
  const ir::Graph* graph = nullptr;
  const ir::Node* node = nullptr;
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;

  // What the step's kernel says of itself, for the scheduler.
  BufferId workspace = none;
  double nanoseconds = 0;
  std::size_t tasks = 1;
};

/// A tensor that crosses the boundary of a call.
struct Port {
  std::string name;
  DType dtype = f32;
  Sizes sizes;
  /// `none` if no step touches its elements.
  BufferId buffer = none;
  bool is_updated = false;
  bool read_by_backward = false;
  /// For a seed, the index of its output.
  std::size_t output = 0;
};

/// Its steps point into it, so it can be moved but must not be copied.
struct Plan {
  Plan() = default;
  Plan(Plan&&) noexcept = default;
  Plan& operator=(Plan&&) noexcept = default;
  ~Plan() = default;

  /// What the steps point into: the forward half or a whole program, and perhaps a backward half.
  std::vector<Program> programs;
  std::list<ir::Node> added_nodes;

  std::vector<Buffer> buffers;
  std::vector<Slot> slots;
  /// The forward steps, then from `first_backward_step` on the backward ones.
  std::vector<Step> steps;
  std::size_t first_backward_step = 0;

  /// One for each source of the forward program, in its order.
  std::vector<Port> sources;
  std::vector<Port> outputs;
  /// Each is named after its output.
  std::vector<Port> seeds;
  /// Each is named after its input or parameter.
  std::vector<Port> gradients;
  BufferId random_key = none;

  /// The steps in the order that they run. Stage s has those from `stage_starts[s]` up to the next
  /// start, and they may run at the same time.
  std::vector<std::uint32_t> order;
  std::vector<std::uint32_t> stage_starts;
  std::size_t first_backward_stage = 0;

  std::size_t arena_bytes = 0;
  std::size_t live_bytes = 0;

  std::size_t stage_count() const { return stage_starts.size() - 1; }
  BufferId add_buffer(Buffer buffer) {
    buffers.push_back(buffer);
    return static_cast<BufferId>(buffers.size() - 1);
  }

  /// Calls `visit(buffer, is_written)` for each buffer that a step touches.
  template <class Visit>
  void for_each_buffer(const Step& step, const Visit& visit) const {
    for (const SlotId slot : step.inputs) {
      if (slots[slot].buffer != none) visit(slots[slot].buffer, false);
    }
    for (const std::size_t operand : step.node->schema().mutates) {
      visit(slots[step.inputs[operand]].buffer, true);
    }
    for (const SlotId slot : step.outputs) visit(slots[slot].buffer, true);
    if (step.workspace != none) visit(step.workspace, true);
  }
};

/// Each stage and step, with the place of its results.
std::string to_string(const Plan& plan);

}  // namespace gradcut::plan
