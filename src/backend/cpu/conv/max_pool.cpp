// Max-pooling, vectorised over the channels. The window positions are divided among tasks.
#include <numeric>

#include "backend/cpu/conv/im2col.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/partition.hpp"
#include "backend/cpu/simd/float32.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

class MaxPoolKernel final : public RangeKernel {
 public:
  MaxPoolKernel(const ops::Geometry& geometry, const StepView& step, const Machine& machine)
      : kernels_(float32_kernels(machine.isa)),
        channels_(step.output().layout.sizes.back()),
        scan_(forward_scan(geometry, step.output().layout.sizes[0])) {
    // Windows may overlap, so the input can be partitioned only at whole images.
    plan::Partition by_places = by_leading_dims(step, scan_.rows());
    by_places.parts[0] = std::gcd(by_places.parts[0], scan_.images);
    divide(machine, std::move(by_places),
           static_cast<double>(scan_.rows() * std::ssize(scan_.taps)) *
               (2 + 0.1 * static_cast<double>(channels_)));
    scratch_bytes = scan_.taps.size() * sizeof(std::int32_t);
    for (const WindowScan::Tap& tap : scan_.taps)
      offsets_.push_back(static_cast<std::int32_t>(scan_.distance(scan_.taps[0], tap)));
  }

  void run_units(const Launch& launch, Index begin, Index end) const override {
    auto* const positions = reinterpret_cast<std::int32_t*>(launch.scratch);
    scan_.for_each_stretch(
        begin, end, [&](Index row, const WindowScan::Place& place, Index count, Index corner) {
          std::span<const std::int32_t> taps = offsets_;
          if (corner < 0) {
            std::size_t inside = 0;
            for (const WindowScan::Tap& tap : scan_.taps) {
              if (const Index position = scan_.source_position(place, tap); position >= 0)
                positions[inside++] = static_cast<std::int32_t>(position);
            }
            taps = {positions, inside};
          }
          kernels_.largest_at(
              {static_cast<const float*>(launch.operands[0]) +
                   scan_.first_position(place) * channels_,
               channels_, taps, std::max<Index>(corner, 0), scan_.source_step[2], count},
              static_cast<float*>(launch.operands[1]) + row * channels_,
              static_cast<std::int32_t*>(launch.operands[2]) + row * channels_);
        });
  }

 private:
  const Float32Kernels& kernels_;
  Index channels_;
  WindowScan scan_;
  /// Each tap's offset from the first tap.
  std::vector<std::int32_t> offsets_;
};

}  // namespace

std::unique_ptr<Kernel> make_max_pool(const StepView& step, const Machine& machine) {
  const Attributes& attributes = step.node().attributes;
  const ops::Geometry geometry(attributes, step.operand(0).layout.sizes, step.output().layout.sizes,
                               Sizes(attr::get<attr::MaxPool>(attributes).window));
  if (is_mostly_padding(geometry)) return nullptr;
  return std::make_unique<MaxPoolKernel>(geometry, step, machine);
}

}  // namespace gradcut::backend::cpu
