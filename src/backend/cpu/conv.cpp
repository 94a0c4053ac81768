// conv and conv_image, which both gather from a source through weights. The first phase lays the
// weights out for the second. That is a matrix product with the patches, or for depthwise
// convolution a sum of products along the channels. A task takes each sum through its whole depth.

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/patches.hpp"
#include "backend/cpu/simd/gemm.hpp"
#include "backend/cpu/simd/rows.hpp"
#include "base/arithmetic.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

/// Either op, as seen from its source and its target.
struct Problem {
  explicit Problem(const StepView& step)
      : source_pixel(step.operand(0).layout.sizes.back()),
        target_pixel(step.output().layout.sizes.back()) {
    const bool is_forward = step.node().is("conv");
    const Sizes& image = step.operand(is_forward ? 0 : 2).layout.sizes;
    const Layout& weights = step.operand(1).layout;
    const ops::Geometry geometry(step.node().attributes, image,
                                 step.operand(is_forward ? 2 : 0).layout.sizes, weights.sizes);
    sweeps = is_forward ? std::vector{forward_sweep(geometry, image[0])}
                        : backward_sweeps(geometry, image[0]);
    groups = image.back() / weights.sizes[geometry.dims];
    source_stride = weights.strides[geometry.dims];
    target_stride = weights.strides.back();
    group_stride = weights.sizes.back() / groups * target_stride;
    if (!is_forward) std::swap(source_stride, target_stride);
    const View view{nullptr, f32, weights.sizes, weights.strides};
    for (Index tap = 0; tap < ops::Geometry::count(geometry.taps); ++tap)
      tap_offsets.push_back(geometry.offset(view, 0, tap));
    const auto per_tap = source_pixel / groups * target_pixel;
    for (const Sweep& sweep : sweeps)
      products += static_cast<double>(sweep.rows() * std::ssize(sweep.taps) * per_tap);
  }

  bool is_depthwise() const { return source_pixel == groups && target_pixel == groups; }

  std::vector<Sweep> sweeps;
  Index source_pixel;
  Index target_pixel;
  Index groups;
  /// Through the weights.
  std::vector<Index> tap_offsets;
  Index group_stride;
  Index source_stride;
  Index target_stride;
  double products = 0;
};

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(Problem problem, const Machine& machine)
      : problem_(std::move(problem)), kernels_(row_kernels(machine.isa)) {
    nanoseconds = problem_.products * (0.1 + 3 / static_cast<double>(problem_.groups));
    workspace_bytes = problem_.tap_offsets.size() * problem_.groups * sizeof(float);
    scratch_bytes = problem_.tap_offsets.size() * sizeof(RunPair);
    tasks[1] = machine.tasks_for(nanoseconds);
  }

  void run(const Launch& launch, std::size_t phase, std::size_t task) const override {
    const Index channels = problem_.groups;
    auto* const weights = reinterpret_cast<float*>(launch.workspace);
    if (phase == 0) {
      float* to = weights;
      for (const Index offset : problem_.tap_offsets) {
        for (Index c = 0; c < channels; ++c)
          *to++ = static_cast<const float*>(launch.operands[1])[offset + c * problem_.group_stride];
      }
      return;
    }
    auto* const pairs = reinterpret_cast<RunPair*>(launch.scratch);
    for (const Sweep& sweep : problem_.sweeps) {
      const Share share(sweep.rows(), tasks[1], task);
      sweep.for_each_row(share.begin, share.end, [&](Index /*row*/, const Sweep::Place& place) {
        const float* const image =
            static_cast<const float*>(launch.operands[0]) + sweep.first_position(place) * channels;
        std::size_t count = 0;
        for (const Sweep::Tap& tap : sweep.taps) {
          if (const Index position = sweep.source_position(place, tap); position >= 0)
            pairs[count++] = {image + position * channels, weights + tap.number * channels};
        }
        kernels_.sum_of_products(
            {pairs, count}, channels,
            static_cast<float*>(launch.operands[2]) + sweep.target_position(place) * channels,
            false);
      });
    }
  }

 private:
  Problem problem_;
  const RowKernels& kernels_;
};

/// A block of patches stays in L2 while the panels of weights, each of which fits in L1, go by.
class ConvKernel final : public Kernel {
 public:
  ConvKernel(Problem problem, const Machine& machine)
      : problem_(std::move(problem)),
        gemm_(gemm_kernels(machine.isa)),
        channels_(problem_.source_pixel / problem_.groups),
        columns_(problem_.target_pixel / problem_.groups),
        panels_(ceil_div(columns_, gemm_.tile_columns)),
        depth_(std::clamp<Index>(
            static_cast<Index>(machine.l1_bytes * 5 / 8 / sizeof(float)) / gemm_.tile_columns, 144,
            384)) {
    nanoseconds = problem_.products *
                  (0.2 / static_cast<double>(gemm_.lanes) + 0.3 / static_cast<double>(columns_));
    const auto workers = static_cast<Index>(machine.tasks_for(nanoseconds));
    const auto budget = static_cast<Index>(machine.l2_bytes / 4 / sizeof(float));
    block_rows_ = round_up(std::clamp<Index>(budget / depth_, 48, 192), gemm_.tile_rows);
    column_blocks_ = ceil_div(panels_ * gemm_.tile_columns * block_rows_, budget);
    Index row_blocks = 0;
    for (const Sweep& sweep : problem_.sweeps)
      row_blocks += ceil_div(sweep.rows(), block_rows_) * problem_.groups;
    column_blocks_ = std::min(
        panels_, std::max(column_blocks_, workers == 1 ? 1 : ceil_div(3 * workers, row_blocks)));

    Index floats = 0;
    for (const Sweep& sweep : problem_.sweeps) {
      parts_.push_back(
          {cut_patches(sweep, problem_.source_pixel, channels_, depth_), floats, blocks_});
      floats += problem_.groups * panels_ * panel_size(sweep);
      blocks_ += ceil_div(sweep.rows(), block_rows_) * problem_.groups * column_blocks_;
    }
    workspace_bytes = floats * sizeof(float);
    widest_ = ceil_div(panels_, column_blocks_) * gemm_.tile_columns;
    scratch_bytes = (product_offset() + block_rows_ * widest_) * sizeof(float);
    tasks = {machine.tasks_for(static_cast<double>(floats), problem_.groups * panels_),
             static_cast<std::size_t>(workers == 1 ? 1 : std::min(blocks_, 8 * workers))};
  }

  void run(const Launch& launch, std::size_t phase, std::size_t task) const override {
    const Share share(phase == 0 ? problem_.groups * panels_ : blocks_, tasks[phase], task);
    for (Index index = share.begin; index < share.end; ++index) {
      if (phase == 0) {
        for (std::size_t part = 0; part < parts_.size(); ++part) pack(launch, part, index);
      } else {
        const auto part =
            std::ranges::upper_bound(parts_, index, {}, &Part::first_block) - parts_.begin() - 1;
        run_block(launch, part, index - parts_[part].first_block);
      }
    }
  }

 private:
  /// What goes with one sweep.
  struct Part {
    std::vector<Patches> patches;
    Index first_weight;
    Index first_block;
  };

  Index panel_size(const Sweep& sweep) const {
    return std::ssize(sweep.taps) * channels_ * gemm_.tile_columns;
  }
  /// The scratch holds the matrix product's own, then the patches, then a block of the product.
  Index patches_offset() const {
    return round_up<Index>(depth_ * (block_rows_ + gemm_.tile_columns), 16);
  }
  Index product_offset() const { return patches_offset() + depth_ * block_rows_; }

  float* panel(const Launch& launch, std::size_t part, Index number) const {
    return reinterpret_cast<float*>(launch.workspace) + parts_[part].first_weight +
           number * panel_size(problem_.sweeps[part]);
  }

  /// Channel by channel, which reads PyTorch's layout in order.
  void pack(const Launch& launch, std::size_t part, Index number) const {
    const Index first = number % panels_ * gemm_.tile_columns;
    const Index columns = std::min(gemm_.tile_columns, columns_ - first);
    const float* const weights = static_cast<const float*>(launch.operands[1]) +
                                 number / panels_ * problem_.group_stride +
                                 first * problem_.target_stride;
    for (Index channel = 0; channel < channels_; ++channel) {
      float* to = panel(launch, part, number) + channel * gemm_.tile_columns;
      for (const Sweep::Tap& tap : problem_.sweeps[part].taps) {
        const float* const from =
            weights + problem_.tap_offsets[tap.number] + channel * problem_.source_stride;
        for (Index j = 0; j < columns; ++j) to[j] = from[j * problem_.target_stride];
        to += channels_ * gemm_.tile_columns;
      }
    }
  }

  void run_block(const Launch& launch, std::size_t part, Index block) const {
    const Sweep& sweep = problem_.sweeps[part];
    const Share panels(panels_, column_blocks_, block % column_blocks_);
    const Index group = block / column_blocks_ % problem_.groups;
    const Index row = block / column_blocks_ / problem_.groups * block_rows_;
    const Index rows = std::min(block_rows_, sweep.rows() - row);
    const Index column = panels.begin * gemm_.tile_columns;
    const Index columns = std::min(panels.end * gemm_.tile_columns, columns_) - column;
    auto* const scratch = reinterpret_cast<float*>(launch.scratch);
    float* const target = static_cast<float*>(launch.operands[2]) + group * columns_ + column;
    // The places of one sweep among several are not evenly spaced in the target.
    const bool is_direct = parts_.size() == 1 && !sweep.taps.empty();
    float* const product =
        is_direct ? target + row * problem_.target_pixel : scratch + product_offset();
    const Index stride = is_direct ? problem_.target_pixel : widest_;

    if (sweep.taps.empty()) std::fill_n(product, rows * stride, 0.0F);
    for (const Patches& patches : parts_[part].patches) {
      const Index depth = patches.columns();
      patches.gather(sweep, static_cast<const float*>(launch.operands[0]) + group * channels_, row,
                     rows, scratch + patches_offset());
      for (Index done = 0; done < columns; done += gemm_.tile_columns) {
        const float* const weights =
            panel(launch, part, group * panels_ + (column + done) / gemm_.tile_columns) +
            patches.first_column() * gemm_.tile_columns;
        gemm_.multiply({{scratch + patches_offset(), depth, 1},
                        {weights, gemm_.tile_columns, 1},
                        product + done,
                        stride,
                        rows,
                        std::min(gemm_.tile_columns, columns - done),
                        depth,
                        depth,
                        scratch,
                        patches.first_column() > 0});
      }
    }
    if (is_direct) return;
    sweep.for_each_row(row, row + rows, [&](Index at, const Sweep::Place& place) {
      std::copy_n(product + (at - row) * stride, columns,
                  target + sweep.target_position(place) * problem_.target_pixel);
    });
  }

  Problem problem_;
  const GemmKernels& gemm_;
  /// Of one group: the source's channels, and the target's, also in panels.
  Index channels_;
  Index columns_;
  Index panels_;
  /// The most columns of the patches that are gathered at once.
  Index depth_;
  Index block_rows_ = 0;
  Index column_blocks_ = 0;
  Index widest_ = 0;
  Index blocks_ = 0;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Kernel> make_conv(const StepView& step, const Machine& machine) {
  if (step.output().layout.sizes.count() == 0) return nullptr;
  Problem problem(step);
  if (problem.is_depthwise()) return std::make_unique<DepthwiseKernel>(std::move(problem), machine);
  return std::make_unique<ConvKernel>(std::move(problem), machine);
}

}  // namespace gradcut::backend::cpu
