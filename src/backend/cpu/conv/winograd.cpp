// conv and conv_image by Winograd's method. The first phase transforms the weights. In the second,
// a thread transforms a block of tiles. Then, for each strip of target channels, it runs one GEMM
// for each Winograd point and applies the output transform, so that the intermediates stay in
// cache.
#include <algorithm>

#include "backend/cpu/conv/conv_problem.hpp"
#include "backend/cpu/conv/winograd_tiles.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/partition.hpp"
#include "backend/cpu/subnormals.hpp"
#include "base/arithmetic.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(ConvProblem problem, const WinogradTiles& tiles, const StepView& step,
                 const Machine& machine)
      : problem_(std::move(problem)),
        tiles_(tiles),
        transforms_(*tiles.transforms),
        gemm_(gemm_kernels<float>(machine.isa)),
        flushes_(machine.paths.flush_subnormals),
        depth_(tiles.source_pixel),
        panels_(ceil_div(tiles.target_pixel, gemm_.tile_columns)),
        panel_plane_(WinogradTiles::plane(depth_ * gemm_.tile_columns)) {
    nanoseconds = tiles.nanoseconds;
    workspace_bytes = panels_ * panel_size() * sizeof(float);
    prefetches_ = workspace_bytes > machine.l2_bytes / 4;
    // The last strip also takes the leftover channels, so that no strip is narrower than a vector.
    strip_ = round_up<Index>(depth_ >= 128 ? 64 : 32, gemm_.tile_columns);
    strips_ = std::max<Index>(tiles.target_pixel / strip_, 1);
    widest_ = round_up(tiles.target_pixel - (strips_ - 1) * strip_, gemm_.tile_columns);

    // Weights that come from beyond L2 must be used for more tiles at once.
    const auto fitting = static_cast<Index>(machine.l2_bytes / 2 / sizeof(float)) /
                         (transforms_.points() * (depth_ + strip_));
    block_tiles_ =
        round_up(std::clamp<Index>(fitting, depth_ >= 128 ? 64 : 24, 96), gemm_.tile_rows);
    const auto workers = static_cast<Index>(machine.tasks_for(nanoseconds));
    tile_blocks_ = ceil_div(tiles.count(), block_tiles_);
    if (tile_blocks_ >= workers) {
      tile_blocks_ = round_up(tile_blocks_, workers);
    } else {
      strip_blocks_ = std::min(strips_, ceil_div(workers, tile_blocks_));
    }
    scratch_bytes = (products_offset() + transforms_.points() * products_plane()) * sizeof(float);
    tasks = {machine.tasks_for(static_cast<double>(workspace_bytes) / 16, panels_),
             static_cast<std::size_t>(
                 workers == 1 ? 1 : std::min(tile_blocks_ * strip_blocks_, 8 * workers))};
    packing = {1, false};
    partition = by_leading_dims(step, problem_.scans[0].images, {1});
    partition.has_setup = true;
    partition.least = partition.best = ceil_div(block_tiles_ * 2 / 3, tiles.in_image());
  }

  void run(const Launch& launch, std::size_t phase, std::size_t task) const override {
    const FlushSubnormals flush(flushes_);
    const WorkRange share(phase == 0 ? panels_ : tile_blocks_ * strip_blocks_, tasks[phase], task);
    for (Index index = share.begin; index < share.end; ++index) {
      if (phase == 0) {
        transform_weights(launch, index);
        continue;
      }
      const WorkRange tiles(tiles_.count(), tile_blocks_, index / strip_blocks_);
      run_block(launch, tiles.begin, tiles.end - tiles.begin,
                WorkRange(strips_, strip_blocks_, index % strip_blocks_));
    }
  }

  void run_units(const Launch& launch, Index begin, Index end) const override {
    const FlushSubnormals flush(flushes_);
    const Index count = (end - begin) * tiles_.in_image();
    const Index blocks = ceil_div(count, block_tiles_);
    for (Index block = 0; block < blocks; ++block) {
      const WorkRange tiles(count, blocks, block);
      run_block(launch, begin * tiles_.in_image() + tiles.begin, tiles.end - tiles.begin,
                WorkRange(strips_, 1, 0));
    }
  }

 private:
  /// The workspace has, for each panel of the target's channels, a matrix for each point.
  Index panel_size() const { return transforms_.points() * panel_plane_; }
  /// The scratch holds a spare pixel or a panel's taps, then the transformed source, then the
  /// products.
  Index source_offset() const {
    return round_up<Index>(std::max({depth_, widest_, 9 * gemm_.tile_columns}), 16);
  }
  Index source_plane() const { return WinogradTiles::plane(block_tiles_ * depth_); }
  Index products_offset() const { return source_offset() + transforms_.points() * source_plane(); }
  Index products_plane() const { return WinogradTiles::plane(block_tiles_ * widest_); }

  void transform_weights(const Launch& launch, Index panel) const {
    const Index width = gemm_.tile_columns;
    const Index columns = std::min(width, tiles_.target_pixel - panel * width);
    auto* const taps = reinterpret_cast<float*>(launch.scratch);
    std::array<const float*, 9> rows;
    for (std::size_t i = 0; i < rows.size(); ++i)
      rows[i] = taps + problem_.scans[0].taps[i].number * width;
    const float* const weights =
        static_cast<const float*>(launch.operands[1]) + panel * width * problem_.target_stride;
    float* const to = reinterpret_cast<float*>(launch.workspace) + panel * panel_size();
    for (Index channel = 0; channel < depth_; ++channel) {
      problem_.pack_taps(gemm_, weights + channel * problem_.source_stride, columns, taps);
      transforms_.weights(rows.data(), round_up(columns, gemm_.lanes), to + channel * width,
                          panel_plane_);
    }
  }

  void run_block(const Launch& launch, Index first, Index count, WorkRange strips) const {
    auto* const spare = reinterpret_cast<float*>(launch.scratch);
    float* const source = spare + source_offset();
    float* const products = spare + products_offset();
    std::fill_n(spare, depth_, 0.0F);
    for (Index tile = 0; tile < count; ++tile) {
      transforms_.source(
          tiles_.source_pixels(first + tile, static_cast<const float*>(launch.operands[0]), spare)
              .data(),
          depth_, source + tile * depth_, source_plane());
    }
    for (Index strip = strips.begin; strip < strips.end && count > 0; ++strip) {
      const Index column = strip * strip_;
      const Index columns = strip + 1 == strips_ ? tiles_.target_pixel - column : strip_;
      const Index stride = round_up(columns, gemm_.lanes);
      const float* weights = reinterpret_cast<const float*>(launch.workspace) +
                             column / gemm_.tile_columns * panel_size();
      for (Index point = 0; point < transforms_.points(); ++point, weights += panel_plane_) {
        gemm_.multiply({{source + point * source_plane(), depth_, 1},
                        {weights, gemm_.tile_columns, 1},
                        products + point * products_plane(),
                        stride,
                        count,
                        stride,
                        depth_,
                        depth_step,
                        nullptr,
                        false,
                        panel_size(),
                        prefetches_,
                        gemm_.panel_at(weights + panel_plane_, std::min(depth_, depth_step))});
      }
      for (Index tile = 0; tile < count; ++tile) {
        transforms_.result(
            products + tile * stride, products_plane(), columns,
            tiles_
                .target_pixels(first + tile, static_cast<float*>(launch.operands[2]) + column,
                               spare)
                .data());
      }
    }
  }

  static constexpr Index depth_step = 256;

  ConvProblem problem_;
  WinogradTiles tiles_;
  const WinogradTransforms<float>& transforms_;
  const GemmKernels<float>& gemm_;
  bool flushes_;
  Index depth_;
  Index panels_;
  Index panel_plane_;
  bool prefetches_;
  Index strip_;
  Index strips_;
  Index widest_;
  Index block_tiles_;
  Index tile_blocks_;
  Index strip_blocks_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> make_winograd(const StepView& step, const Machine& machine) {
  ConvProblem problem(step);
  if (problem.groups > 1 || problem.scans.size() > 1) return nullptr;
  const std::optional<WinogradTiles> tiles =
      WinogradTiles::choose(problem.scans[0], problem.source_pixel, problem.target_pixel, machine);
  if (!tiles) return nullptr;
  return std::make_unique<WinogradKernel>(std::move(problem), *tiles, step, machine);
}

}  // namespace gradcut::backend::cpu
