#include "runtime/frame.hpp"

#include "base/arithmetic.hpp"

namespace gradcut::runtime {

std::byte* Stack::push(std::size_t item_bytes, Queue* queue) {
  if (const std::size_t needed = checked_mul(iterations_ + 1, item_bytes);
      needed > capacity_ || memory_ == nullptr) {
    std::shared_ptr<std::byte> larger = allocate_on(queue, checked_mul<std::size_t>(needed, 2));
    copy_bytes(queue, larger.get(), memory_.get(), iterations_ * item_bytes);
    memory_ = std::move(larger);
    capacity_ = 2 * needed;
  }
  return item(iterations_++, item_bytes);
}

Frame::Frame(const Executable& plan, std::byte* arena, ExecutionContext& shared)
    : executable(plan), context(shared), operands(plan.operands.size()) {
  buffers.reserve(plan.plan.buffers.size());
  for (const plan::Buffer& buffer : plan.plan.buffers) {
    buffers.push_back(buffer.kind == plan::Buffer::Kind::arena
                          ? arena + buffer.offset
                          : static_cast<std::byte*>(buffer.data));
  }
  blocks.reserve(plan.blocks.size());
  for (const auto& [nested, owner] : plan.blocks) {
    blocks.emplace_back(*nested, owner->workspace == ir::none ? arena : buffers[owner->workspace],
                        shared);
  }
}

std::size_t Frame::stack_bytes() const {
  std::size_t bytes = 0;
  for (const auto& entry : stacks) bytes += entry.second.capacity();
  for (const Frame& block : blocks) bytes += block.stack_bytes();
  return bytes;
}

}  // namespace gradcut::runtime
