// Dividing a matrix product into blocks. A task computes a block through its whole depth, so the
// way that blocks are cut, and with it the number of threads, has no effect on the bits. The ops
// fused after the product run on each block while it is still in cache.
#include <algorithm>
#include <limits>
#include <optional>

#include "backend/cpu/expression.hpp"
#include "backend/cpu/grid.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/simd/gemm.hpp"
#include "base/arithmetic.hpp"
#include "base/memory.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

struct Blocking {
  Index row_blocks = 1;
  Index column_blocks = 1;
};

class MatmulKernel final : public Kernel {
 public:
  MatmulKernel(const StepView& step, const Machine& machine)
      : gemm_(gemm_kernels(machine.isa)), planes_(step.operand_count()) {
    if (const ir::Node* matmul = Expression::fused_matmul(step.node())) {
      const ir::Graph& body = ir::Graph::of(*step.node().attributes.get<Block>("body"));
      a_ = body.values[matmul->inputs[0]].source;
      b_ = body.values[matmul->inputs[1]].source;
      epilogue_.emplace(step, lane_kernels(machine.isa));
    }
    lay_out(step);

    const auto elements = static_cast<double>(grid_.outer.count() * grid_.rows * grid_.columns);
    nanoseconds = elements * static_cast<double>(depth_) * 0.2 / static_cast<double>(gemm_.lanes);
    if (epilogue_) nanoseconds += elements * epilogue_->nanoseconds_per_element();
    // A panel of b should take half of L1.
    const auto l1_depth =
        static_cast<Index>(machine.l1_bytes / 2 / sizeof(float)) / gemm_.tile_columns;
    const Index runs = ceil_div(depth_, std::clamp<Index>(l1_depth, 128, 384));
    depth_step_ = round_up<Index>(ceil_div(depth_, runs), 4);
    const std::size_t workers = machine.tasks_for(nanoseconds);
    choose_blocks(machine, static_cast<Index>(workers));
    const auto blocks = static_cast<std::size_t>(block_count());
    tasks[0] = workers == 1 ? 1 : std::min(blocks, 8 * workers);

    const Index rows = ceil_div(row_tiles(), blocking_.row_blocks) * gemm_.tile_rows;
    const Index columns = ceil_div(column_tiles(), blocking_.column_blocks) * gemm_.tile_columns;
    const auto bytes = [](Index floats) { return round_up(floats * sizeof(float), alignment); };
    product_offset_ = bytes(depth_step_ * (rows + columns));
    // One more cache line in each row keeps the rows of a tile out of each other's cache sets.
    product_stride_ = columns + 16;
    registers_offset_ = product_offset_ + (epilogue_ ? bytes(rows * product_stride_) : 0);
    scratch_bytes = registers_offset_ + (epilogue_ ? epilogue_->scratch_bytes() : 0);
  }

  void run(const Launch& launch, std::size_t /*phase*/, std::size_t task) const override {
    const Share blocks(block_count(), tasks[0], task);
    for (Index index = blocks.begin; index < blocks.end; ++index) {
      const Index within = index / blocking_.column_blocks;
      const Share rows(row_tiles(), blocking_.row_blocks, within % blocking_.row_blocks);
      const Share columns(column_tiles(), blocking_.column_blocks, index % blocking_.column_blocks);
      const Index row = rows.begin * gemm_.tile_rows;
      const Index column = columns.begin * gemm_.tile_columns;
      run_block(launch, within / blocking_.row_blocks, row,
                std::min(rows.end * gemm_.tile_rows, grid_.rows) - row, column,
                std::min(columns.end * gemm_.tile_columns, grid_.columns) - column);
    }
  }

 private:
  Index row_tiles() const { return ceil_div(grid_.rows, gemm_.tile_rows); }
  Index column_tiles() const { return ceil_div(grid_.columns, gemm_.tile_columns); }
  Index block_count() const {
    return grid_.outer.count() * blocking_.row_blocks * blocking_.column_blocks;
  }

  /// The grid has the step's operands as the epilogue sees them, then a and b. Batches that share
  /// one b become more rows of one product.
  void lay_out(const StepView& step) {
    const Sizes& sizes = step.output().layout.sizes;
    const std::size_t last = sizes.size() - 1;
    std::vector<Sizes> strides;
    grid_.operands.resize(planes_ + 2);
    for (std::size_t i = 0; i < planes_ + 2; ++i) {
      const plan::Slot& slot = step.operand(i < planes_ ? i : (i == planes_ ? a_ : b_));
      const bool is_used = i >= step.input_count() || (epilogue_ && epilogue_->uses(i));
      Sizes own = is_used ? broadcast_strides(slot.layout.sizes, slot.layout.strides, sizes)
                          : broadcast_strides({}, {}, sizes);
      if (i == planes_) a_depth_stride_ = std::exchange(own[last], 0);
      if (i == planes_ + 1) b_depth_stride_ = std::exchange(own[last - 1], 0);
      grid_.operands[i].column_stride = own[last];
      grid_.operands[i].element_bytes = static_cast<Index>(element_bytes(slot.dtype));
      strides.push_back(without_axis(own, last));
    }
    Sizes leading = without_axis(sizes, last);
    if (leading.back() == 1 && !is_shared(strides.back())) {
      // With one row in each product, a batch dim along which b changes must not become the rows.
      grid_.outer = leading;
      for (std::size_t i = 0; i < strides.size(); ++i)
        grid_.operands[i].outer.assign(strides[i].begin(), strides[i].end());
    } else {
      grid_.set_rows(leading, std::move(strides));
    }
    grid_.columns = sizes[last];
    depth_ = step.operand(a_).layout.sizes.back();
  }

  static bool is_shared(const Sizes& strides) {
    return std::ranges::all_of(strides, [](Index stride) { return stride == 0; });
  }

  /// Blocks are as large as L2 allows, since each packs its operands anew, and then are cut further
  /// so that the workers finish together.
  void choose_blocks(const Machine& machine, Index workers) {
    const auto budget = static_cast<Index>(machine.l2_bytes / 3 / sizeof(float));
    const Index side = std::clamp<Index>(budget / depth_step_, 96, 384);
    const Blocking least{ceil_div(row_tiles(), ceil_div(side, gemm_.tile_rows)),
                         ceil_div(column_tiles(), ceil_div(side, gemm_.tile_columns))};
    double best = std::numeric_limits<double>::infinity();
    for (Index r = least.row_blocks; r <= std::min(row_tiles(), least.row_blocks + workers - 1);
         ++r) {
      const Index most = std::min(column_tiles(), least.column_blocks + workers - 1);
      for (Index c = least.column_blocks; c <= most; ++c) {
        const auto rows = static_cast<double>(ceil_div(row_tiles(), r) * gemm_.tile_rows);
        const auto columns = static_cast<double>(ceil_div(column_tiles(), c) * gemm_.tile_columns);
        const auto rounds = static_cast<double>(ceil_div(grid_.outer.count() * r * c, workers));
        // Fetching and packing an element costs about as much as this many multiplications.
        const double cost = rounds * (rows * columns + 8 * rows + 16 * columns);
        if (cost >= best) continue;
        best = cost;
        blocking_ = {r, c};
      }
    }
  }

  void run_block(const Launch& launch, Index matrix, Index row, Index rows, Index column,
                 Index columns) const {
    const auto corner = [&](std::size_t plane, std::size_t operand) {
      return grid_.address(launch.operands[operand], plane, matrix, row, column);
    };
    const auto floats = [](std::byte* bytes) { return reinterpret_cast<float*>(bytes); };
    std::byte* const product = epilogue_ ? launch.scratch + product_offset_ : corner(2, 2);
    gemm_.multiply(
        {{floats(corner(planes_, a_)), grid_.operands[planes_].row_stride, a_depth_stride_},
         {floats(corner(planes_ + 1, b_)), b_depth_stride_,
          grid_.operands[planes_ + 1].column_stride},
         floats(product),
         epilogue_ ? product_stride_ : grid_.operands[2].row_stride,
         rows,
         columns,
         depth_,
         depth_step_,
         floats(launch.scratch)});
    if (!epilogue_) return;
    std::array<Plane, Expression::most_planes> planes;
    for (std::size_t i = 0; i < planes_; ++i) {
      planes[i] = {corner(i, i), grid_.operands[i].row_stride, grid_.operands[i].column_stride};
    }
    planes[planes_] = {product, product_stride_, 1};
    epilogue_->run(rows, columns, planes.data(), launch.scratch + registers_offset_);
  }

  const GemmKernels& gemm_;
  std::size_t planes_;
  std::size_t a_ = 0;
  std::size_t b_ = 1;
  std::optional<Expression> epilogue_;
  Grid grid_;
  Index depth_ = 0;
  Index a_depth_stride_ = 0;
  Index b_depth_stride_ = 0;
  Index depth_step_ = 0;
  Blocking blocking_;
  std::size_t product_offset_ = 0;
  Index product_stride_ = 0;
  std::size_t registers_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_matmul(const StepView& step, const Machine& machine) {
  return std::make_unique<MatmulKernel>(step, machine);
}

}  // namespace gradcut::backend::cpu
