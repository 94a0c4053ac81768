// Max-pooling, with the channels of one place in a vector. The places are divided among tasks.

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/patches.hpp"
#include "backend/cpu/simd/rows.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

class MaxPoolKernel final : public Kernel {
 public:
  MaxPoolKernel(const StepView& step, const Machine& machine)
      : kernels_(row_kernels(machine.isa)),
        channels_(step.output().layout.sizes.back()),
        sweep_(forward_sweep(
            {step.node().attributes, step.operand(0).layout.sizes, step.output().layout.sizes,
             Sizes(step.node().attributes.get<Ints>("window"))},
            step.output().layout.sizes[0])) {
    nanoseconds = static_cast<double>(sweep_.rows() * std::ssize(sweep_.taps)) *
                  (3 + 0.15 * static_cast<double>(channels_));
    scratch_bytes = sweep_.taps.size() * sizeof(std::int32_t);
    tasks[0] = machine.tasks_for(nanoseconds, sweep_.rows());
  }

  void run(const Launch& launch, std::size_t /*phase*/, std::size_t task) const override {
    auto* const positions = reinterpret_cast<std::int32_t*>(launch.scratch);
    const Share share(sweep_.rows(), tasks[0], task);
    sweep_.for_each_row(share.begin, share.end, [&](Index row, const Sweep::Place& place) {
      std::size_t count = 0;
      for (const Sweep::Tap& tap : sweep_.taps) {
        if (const Index position = sweep_.source_position(place, tap); position >= 0)
          positions[count++] = static_cast<std::int32_t>(position);
      }
      kernels_.largest_at(
          static_cast<const float*>(launch.operands[0]) + sweep_.first_position(place) * channels_,
          {positions, count}, channels_, static_cast<float*>(launch.operands[1]) + row * channels_,
          static_cast<std::int32_t*>(launch.operands[2]) + row * channels_);
    });
  }

 private:
  const RowKernels& kernels_;
  Index channels_;
  Sweep sweep_;
};

}  // namespace

std::unique_ptr<Kernel> make_max_pool(const StepView& step, const Machine& machine) {
  return std::make_unique<MaxPoolKernel>(step, machine);
}

}  // namespace gradcut::backend::cpu
