#include "compile/prepacking.hpp"

#include <algorithm>

namespace gradcut::compiler {
namespace {

/// Keeping a packed operand unused for more steps than this would cost more in memory than it
/// saves.
constexpr std::size_t longest_wait = 64;
constexpr std::uint32_t assumed_iterations = 16;

}  // namespace

Prepacker::Prepacker(plan::Plan& plan, std::size_t first_invariant, bool shares)
    : plan_(plan), first_invariant_(first_invariant), shares_(shares), reads_(plan.slots.size()) {
  for (const plan::Step& step : plan.steps) {
    for (const plan::SlotId slot : step.inputs)
      reads_[slot] += is_invariant(plan.slots[slot].buffer) ? assumed_iterations : 1;
  }
  if (!shares) reads_.clear();
}

bool Prepacker::is_invariant(plan::BufferId buffer) const {
  return buffer >= first_invariant_ &&
         buffer < plan_.sources.size();  // sources have the first buffers
}

void Prepacker::assign(std::size_t index, backend::Kernel& kernel) {
  plan::Step& step = plan_.steps[index];
  if (index == plan_.first_backward_step) packed_.clear();
  const auto allocate = [&] {
    return plan_.add_buffer({plan::Buffer::Kind::arena, kernel.workspace_bytes});
  };
  if (shares_ && kernel.packing) {
    const plan::Slot& slot = plan_.operand(step, kernel.packing->operand);
    step.sets_up_once = is_invariant(slot.buffer);
    const auto [first, end] = packed_.equal_range(slot.buffer);
    const auto known = std::find_if(first, end, [&](const auto& entry) {
      return entry.second.slot == slot && index - entry.second.last_use <= longest_wait;
    });
    if (kernel.packing->is_standard && known != end) {
      known->second.last_use = index;
      step.workspace = known->second.workspace;
      kernel.tasks[0] = 0;
    } else if (kernel.packing->is_standard) {
      std::erase_if(
          packed_, [&](const auto& entry) { return index - entry.second.last_use > longest_wait; });
      step.workspace = allocate();
      packed_.emplace(slot.buffer, Packed{slot, step.workspace, index});
    }
  }
  if (step.workspace == ir::none && kernel.workspace_bytes > 0) step.workspace = allocate();
  plan_.for_each_buffer(step, [&](plan::BufferId buffer, bool is_written) {
    if (is_written) packed_.erase(buffer);
  });
}

}  // namespace gradcut::compiler
