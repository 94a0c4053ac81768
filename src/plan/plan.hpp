// A plan is pure data: steps in order, the slots that they read and write, and where each buffer
// is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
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
    /// A tensor that the caller owns: an input, a seed, a parameter or a buffer of the program.
    bound,
    /// A tensor that is returned to the caller.
    result,
    constant,
    random_key,
    /// A buffer that has been merged into another by in-place reuse.
    merged,
    /// A buffer used within one banded stage. Only the current band exists, in a thread's own
    /// memory.
    local,
  };

  Kind kind = Kind::arena;
  std::size_t bytes = 0;
  /// For a constant: memory that the plan's programs own.
  void* data = nullptr;
  /// For an arena buffer: its offset, and its live range as the first and last stage that use it.
  std::size_t offset = 0;
  std::uint32_t first_stage = none;
  std::uint32_t last_stage = 0;
};

/// A value as a step sees it. A value that is read only for its shape has no buffer.
struct Slot {
  BufferId buffer = none;
  DType dtype = f32;
  Layout layout;

  bool operator==(const Slot& other) const = default;
};

/// How a kernel's work divides into equal units, such as rows, that can run independently.
struct Partition {
  /// The number of units, or 0 if the work cannot be divided.
  std::int64_t units = 0;
  /// A range of units must begin at a multiple of this.
  std::int64_t grain = 1;
  /// Ranges of fewer than `least` units are slower than not dividing at all. Ranges of fewer than
  /// `best` are a little slower than longer ones.
  std::int64_t least = 1;
  std::int64_t best = 1;
  /// For each operand: a number of equal parts, into which both the work and the operand's buffer
  /// can be cut so that each part of the work touches its own part of the buffer alone. It is
  /// `only_in_finish` for an operand that the units do not touch.
  std::vector<std::int64_t> parts = {};
  static constexpr std::int64_t only_in_finish = 0;
  static constexpr std::size_t most_operands = 128;
  /// Whether the first phase must run before any unit, and whether the second must run after all.
  bool has_setup = false;
  bool has_finish = false;
};

struct Step {
  const ir::Graph* graph = nullptr;
  const ir::Node* node = nullptr;
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
  bool can_fail = false;

  // Properties that the step's kernel reports, for the scheduler.
  BufferId workspace = none;
  double nanoseconds = 0;
  std::size_t tasks = 1;
  Partition partition = {};
  /// Whether the workspace that the first phase fills is loop-invariant, and so is filled only
  /// once.
  bool sets_up_once = false;
};

/// A stage whose steps depend on each other, but whose rows do not. One thread takes a band of rows
/// through all of the steps, so that the rows stay in its cache.
struct Bands {
  /// The stage's units, a divisor of each step's own number of units. It is 0 for an ordinary
  /// stage.
  std::int64_t units = 0;
  /// A band's length is a multiple of this many units, unless it ends with the last unit.
  std::int64_t grain = 1;
  std::size_t count = 0;
  /// How many bands run at once, and the buffer that holds the local buffers of all workers.
  std::size_t workers = 1;
  BufferId memory = none;
  std::size_t bytes_each = 0;
};

/// A tensor that crosses the boundary of a call.
struct Port {
  std::string name;
  DType dtype = f32;
  Sizes sizes;
  /// The tensor's buffer, or `none` if no step touches its elements.
  BufferId buffer = none;
  bool is_updated = false;
  bool read_by_backward = false;
  /// For a seed, the index of its output.
  std::size_t output = 0;
};

/// A plan's steps point into the plan, so it can be moved but not copied.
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

  /// One port for each source of the forward program, in the program's order.
  std::vector<Port> sources;
  std::vector<Port> outputs;
  /// The slot of each source of the backward half, except for the seeds, which come after these.
  std::vector<SlotId> saved;
  /// Each seed is named after its output.
  std::vector<Port> seeds;
  /// Each gradient is named after its input or parameter.
  std::vector<Port> gradients;
  BufferId random_key = none;

  /// The steps in the order that they run. Stage s has those from `stage_starts[s]` up to the next
  /// start. They may run at the same time, unless the stage has bands.
  std::vector<std::uint32_t> order;
  std::vector<std::uint32_t> stage_starts;
  std::vector<Bands> bands;
  std::size_t first_backward_stage = 0;

  std::size_t arena_bytes = 0;
  std::size_t live_bytes = 0;

  std::size_t stage_count() const { return stage_starts.size() - 1; }
  BufferId add_buffer(Buffer buffer) {
    buffers.push_back(buffer);
    return static_cast<BufferId>(buffers.size() - 1);
  }

  /// The inputs of a step, then its outputs.
  const Slot& operand(const Step& step, std::size_t i) const {
    return slots[i < step.inputs.size() ? step.inputs[i] : step.outputs[i - step.inputs.size()]];
  }
  bool writes_state(const Step& step) const {
    bool writes = false;
    for_each_buffer(step, [&](BufferId buffer, bool is_written) {
      writes |= is_written && buffers[buffer].kind == Buffer::Kind::bound;
    });
    return writes;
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

/// The op's name, or the ops of a fused node, as in `matmul+add+relu`.
std::string op_text(const ir::Node& node);
/// Prints each stage and step, or only the chosen steps, with the locations of their results.
std::string to_string(const Plan& plan, const std::function<bool(const Step&)>& chosen = {});

}  // namespace gradcut::plan
