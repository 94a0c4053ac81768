// Adam in one pass over the weight, the gradient and both moments.
#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/simd/rows.hpp"
#include "base/arithmetic.hpp"

namespace gradcut::backend::cpu {
namespace {

class AdamKernel final : public Kernel {
 public:
  AdamKernel(const StepView& step, const Machine& machine)
      : kernels_(row_kernels(machine.isa)), count_(step.output().layout.sizes.count()) {
    nanoseconds = 0.5 * static_cast<double>(count_);
    tasks[0] = machine.tasks_for(nanoseconds);
  }

  void run(const Launch& launch, std::size_t /*phase*/, std::size_t task) const override {
    const auto setting = [&](std::size_t i) {
      return *static_cast<const double*>(launch.operands[i]);
    };
    const double step = setting(4);
    const double beta1 = setting(6);
    const double beta2 = setting(7);
    const AdamFactors factors{static_cast<float>(beta1),
                              static_cast<float>(1 - beta1),
                              static_cast<float>(beta2),
                              static_cast<float>(1 - beta2),
                              static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, step))),
                              static_cast<float>(setting(8)),
                              static_cast<float>(setting(5) / (1 - std::pow(beta1, step)))};
    constexpr std::int64_t grain = 64;  // whole vectors and cache lines
    const Share share(ceil_div(count_, grain), tasks[0], task);
    const std::int64_t first = share.begin * grain;
    const auto at = [&](std::size_t i) { return static_cast<float*>(launch.operands[i]) + first; };
    kernels_.adam(factors, {at(0), at(1), at(2), at(3)}, {at(9), at(10), at(11)},
                  std::min(share.end * grain, count_) - first);
  }

 private:
  const RowKernels& kernels_;
  std::int64_t count_;
};

}  // namespace

std::unique_ptr<Kernel> make_adam(const StepView& step, const Machine& machine) {
  return std::make_unique<AdamKernel>(step, machine);
}

}  // namespace gradcut::backend::cpu
