// Uniform random numbers from Philox, with one counter in each vector lane.

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/partition.hpp"
#include "backend/cpu/simd/float32.hpp"
#include "base/arithmetic.hpp"
#include "ops/random.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

class UniformKernel final : public Kernel {
 public:
  UniformKernel(const StepView& step, const Machine& machine)
      : kernels_(float32_kernels(machine.isa)),
        first_counter_(ops::first_counter(step.node().attributes)),
        count_(step.output().layout.sizes.count()) {
    nanoseconds = 0.8 * static_cast<double>(count_);
    tasks[0] = machine.tasks_for(nanoseconds, ceil_div(count_, grain));
    partition = by_leading_dims(step, count_, {0});
    partition.grain = grain;
  }

  void run(const Launch& launch, std::size_t /*phase*/, std::size_t task) const override {
    const WorkRange share(ceil_div(count_, grain), tasks[0], task);
    run_units(launch, share.begin * grain, std::min(share.end * grain, count_));
  }

  void run_units(const Launch& launch, Index begin, Index end) const override {
    const auto* const key = static_cast<const std::uint64_t*>(launch.operands[0]);
    kernels_.uniform(key[0], first_counter_ | static_cast<std::uint64_t>(begin / 4), key[1],
                     end - begin, static_cast<float*>(launch.operands[1]) + begin);
  }

 private:
  static constexpr Index grain = 256;  // whole counters, vectors and cache lines

  const Float32Kernels& kernels_;
  std::uint64_t first_counter_;
  Index count_;
};

}  // namespace

std::unique_ptr<Kernel> make_uniform(const StepView& step, const Machine& machine) {
  return std::make_unique<UniformKernel>(step, machine);
}

}  // namespace gradcut::backend::cpu
