#include "runtime/host_kernel.hpp"

#include <algorithm>

#include "backend/reference/reference.hpp"
#include "base/memory.hpp"
#include "runtime/interpreter.hpp"

namespace gradcut::runtime {
namespace {

/// The copies assume contiguous operands, which a custom op always has.
class HostKernel final : public backend::Kernel {
 public:
  HostKernel(const backend::StepView& step, std::shared_ptr<Queue> queue)
      : plain_(backend::reference::prepare(step)),
        queue_(std::move(queue)),
        inputs_(step.input_count()) {
    scratch_bytes = plain_->scratch_bytes;
    for (std::size_t i = 0; i < step.operand_count(); ++i) {
      const plan::Slot& slot = step.operand(i);
      bytes_.push_back(slot.buffer == ir::none
                           ? 0
                           : static_cast<std::size_t>(slot.layout.sizes.count()) *
                                 element_bytes(slot.dtype));
    }
  }

  void run(const backend::Launch& launch, std::size_t /*phase*/,
           std::size_t /*task*/) const override {
    const auto on_device = [&](std::size_t i) {
      return static_cast<std::byte*>(launch.operands[i]);
    };
    std::vector<Memory> copies;
    std::vector<void*> operands(bytes_.size());
    for (std::size_t i = 0; i < bytes_.size(); ++i) {
      // An output may be the new value of an operand, in the same place.
      std::size_t first = 0;
      while (on_device(first) != on_device(i) || bytes_[first] != bytes_[i]) ++first;
      if (on_device(i) != nullptr)
        operands[i] = first < i ? operands[first] : copies.emplace_back(allocate(bytes_[i])).get();
      if (first == i && i < inputs_) queue_->download(operands[i], on_device(i), bytes_[i]);
    }
    const Memory workspace = allocate(plain_->workspace_bytes);
    run_serially(*plain_, {operands.data(), workspace.get(), launch.scratch});
    for (std::size_t i = inputs_; i < bytes_.size(); ++i)
      queue_->upload(on_device(i), operands[i], bytes_[i]);
  }

 private:
  std::unique_ptr<backend::Kernel> plain_;
  std::shared_ptr<Queue> queue_;
  std::size_t inputs_;
  std::vector<std::size_t> bytes_;
};

}  // namespace

std::unique_ptr<backend::Kernel> make_host_kernel(const backend::StepView& step,
                                                  std::shared_ptr<Queue> queue) {
  return std::make_unique<HostKernel>(step, std::move(queue));
}

}  // namespace gradcut::runtime
