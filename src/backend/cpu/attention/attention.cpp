// Fused attention and its gradient, for one block of one head's queries at a time. The scores stay
// in the thread's cache, and the gradient recomputes them. Keys that a mask hides from the whole
// block are skipped, which for a causal mask is nearly half.
#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/partition.hpp"
#include "backend/cpu/simd/attention.hpp"
#include "backend/cpu/simd/gemm.hpp"
#include "backend/cpu/subnormals.hpp"
#include "base/arithmetic.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

Matrix<float> transposed(const Matrix<float>& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}
Matrix<float> from_row(const Matrix<float>& matrix, Index row) {
  return {matrix.at(row, 0), matrix.row_stride, matrix.column_stride};
}

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const StepView& step, const Machine& machine)
      : gemm_(gemm_kernels<float>(machine.isa)),
        kernels_(score_kernels<float>(machine.isa)),
        flushes_(machine.paths.flush_subnormals),
        is_gradient_(step.node().is(op::attention_gradient)),
        form_(step.node().get<attr::Attention>(), is_gradient_),
        outputs_(step.input_count()),
        heads_(step.operand(0).layout.sizes[2]),
        queries_(step.operand(0).layout.sizes[1]),
        keys_(step.operand(1).layout.sizes[1]),
        width_(step.operand(0).layout.sizes[3]),
        value_width_(step.operand(2).layout.sizes[3]),
        stride_(round_up(keys_, gemm_.tile_columns) + 16) {
    const Index batch = step.operand(0).layout.sizes[0];
    partition = by_leading_dims(step, batch);
    for (std::size_t i = 0; i < step.operand_count(); ++i) {
      const Layout& layout = step.operand(i).layout;
      const bool is_mask = i >= form_.first_mask && i < outputs_;
      strides_.push_back(is_mask ? broadcast_strides(layout.sizes, layout.strides,
                                                     {batch, heads_, queries_, keys_})
                                 : layout.strides);
      if (layout.sizes[0] != batch) partition.parts[i] = 1;
    }
    // Short query blocks skip more masked keys, and long ones give the gradient's GEMMs more depth.
    const auto fitting = static_cast<Index>(machine.l2_bytes / 4 / sizeof(float)) / stride_;
    block_ = std::min(queries_, (form_.keep && keys_ <= 128) || fitting < 48 ? Index{16} : 48);
    nanoseconds =
        static_cast<double>(batch * heads_ * queries_ * keys_) * (is_gradient_ ? 2.5 : 1) *
        (4 + 0.2 * static_cast<double>(width_ + value_width_)) / static_cast<double>(gemm_.lanes);
    // The gradients of a head's keys are sums over its queries, so the gradient never splits a head
    // between threads.
    const auto workers = static_cast<Index>(machine.tasks_for(nanoseconds));
    if (!is_gradient_ && batch * heads_ < workers)
      pieces_ = std::min(ceil_div(2 * workers, batch * heads_), ceil_div(queries_, block_));
    tasks[0] = workers == 1 ? 1 : std::min(batch * heads_ * pieces_, 4 * workers);

    const Index widest = round_up(std::max(width_, value_width_), gemm_.tile_columns);
    panels_size_ = widest * stride_;
    scratch_bytes = (3 * panels_size_ + block_ * (3 * stride_ + widest) +
                     depth_step * (block_ + gemm_.tile_rows)) *
                    sizeof(float);
  }

  void run(const Launch& launch, std::size_t /*phase*/, std::size_t task) const override {
    const WorkRange share(partition.units * heads_ * pieces_, tasks[0], task);
    for (Index unit = share.begin; unit < share.end; ++unit)
      run_head(launch, unit / pieces_, unit % pieces_, pieces_);
  }

  void run_units(const Launch& launch, Index begin, Index end) const override {
    for (Index head = begin * heads_; head < end * heads_; ++head) run_head(launch, head, 0, 1);
  }

 private:
  static constexpr Index depth_step = 256;

  /// One head of one item of the batch, and the thread's memory for it.
  struct Head {
    Index item;
    Index number;
    void* const* operands;
    /// The packed operands: the transposed keys, the values (transposed for the gradient), and the
    /// untransposed keys (for the gradient only).
    float* keys;
    float* values;
    float* plain_keys;
    float* scores;
    float* gradients;
    float* scratch;
  };

  /// A block of queries, and the range of keys that any of them attends to.
  struct Block {
    Index row;
    Index rows;
    Index first;
    Index count;
  };

  Matrix<float> matrix(const Head& head, std::size_t operand) const {
    const Sizes& strides = strides_[operand];
    return {static_cast<const float*>(head.operands[operand]) + head.item * strides[0] +
                head.number * strides[2],
            strides[1], strides[3]};
  }

  template <class T>
  const T* mask_at(const Head& head, std::optional<std::size_t> operand, Index row,
                   Index key) const {
    if (!operand) return nullptr;
    const Sizes& strides = strides_[*operand];
    return static_cast<const T*>(head.operands[*operand]) + head.item * strides[0] +
           head.number * strides[1] + row * strides[2] + key;
  }

  /// Finds the block's range of keys, outside which the weights are exactly zero. With a finite
  /// fill value, that holds only if every row has an unmasked key.
  Block visible(const Head& head, Index row, Index rows) const {
    const bool hides =
        form_.keep && (form_.fill == -INFINITY || (form_.fill < -1e30 && !form_.bias));
    if (!hides && !form_.bias) return {row, rows, 0, keys_};
    Index first = keys_;
    Index end = 0;
    for (Index r = row + rows; r-- > row;) {
      const auto* const keep = mask_at<std::uint8_t>(head, hides ? form_.keep : std::nullopt, r, 0);
      const auto* const bias = mask_at<float>(head, form_.bias, r, 0);
      const auto is_hidden = [&](Index key) {
        return (keep != nullptr && keep[key] == 0) || (bias != nullptr && bias[key] == -INFINITY);
      };
      Index key = 0;
      while (key < keys_ && is_hidden(key)) ++key;
      if (key == keys_) return {row, rows, 0, keys_};
      first = std::min(first, key);
      for (key = keys_; key > end && is_hidden(key - 1);) --key;
      end = key;
    }
    first -= first % gemm_.tile_columns;
    return {row, rows, first, std::min(round_up(end, gemm_.lanes), keys_) - first};
  }

  /// Multiplies the block's rows of `a` by the transposed keys or values.
  void against_keys(const Head& head, const Block& block, const Matrix<float>& a,
                    const float* panels, Index depth, float* to) const {
    gemm_.multiply({from_row(a, block.row),
                    {panels + block.first * depth, gemm_.tile_columns, 1},
                    to,
                    stride_,
                    block.rows,
                    round_up(block.count, gemm_.lanes),
                    depth,
                    depth_step,
                    head.scratch,
                    false,
                    depth * gemm_.tile_columns});
  }

  /// Multiplies a block of scores by the values or keys, into the block's rows of an output.
  void mix(const Head& head, const Block& block, const float* scores, const float* panels,
           Index columns, const Matrix<float>& out) const {
    gemm_.multiply({{scores, stride_, 1},
                    {panels + block.first * gemm_.tile_columns, gemm_.tile_columns, 1},
                    const_cast<float*>(out.at(block.row, 0)),
                    out.row_stride,
                    block.rows,
                    columns,
                    block.count,
                    depth_step,
                    head.scratch,
                    false,
                    keys_ * gemm_.tile_columns});
  }

  /// Adds a transposed block of scores times the block's rows of `b` to the keys' rows of an
  /// output.
  void add_to_keys(const Head& head, const Block& block, const float* scores,
                   const Matrix<float>& b, Index columns, const Matrix<float>& out) const {
    gemm_.multiply({{scores, 1, stride_},
                    from_row(b, block.row),
                    const_cast<float*>(out.at(block.first, 0)),
                    out.row_stride,
                    block.count,
                    columns,
                    block.rows,
                    block.rows,
                    head.scratch,
                    true});
  }

  /// Runs every `block_step`-th query block of a head, which balances the load under a causal mask.
  void run_head(const Launch& launch, Index index, Index first_block, Index block_step) const {
    const FlushSubnormals flush(flushes_);
    auto* const memory = reinterpret_cast<float*>(launch.scratch);
    float* const scores = memory + 3 * panels_size_;
    const Head head{index / heads_,
                    index % heads_,
                    launch.operands,
                    memory,
                    memory + panels_size_,
                    memory + 2 * panels_size_,
                    scores,
                    scores + block_ * stride_,
                    scores + 2 * block_ * stride_};
    gemm_.pack(transposed(matrix(head, 1)), width_, keys_, head.keys);
    if (is_gradient_) {
      gemm_.pack(transposed(matrix(head, 2)), value_width_, keys_, head.values);
      gemm_.pack(matrix(head, 1), keys_, width_, head.plain_keys);
      for (const auto& [output, columns] : {std::pair(1, width_), std::pair(2, value_width_)}) {
        const Matrix<float> sums = matrix(head, outputs_ + output);
        for (Index key = 0; key < keys_; ++key)
          std::fill_n(const_cast<float*>(sums.at(key, 0)), columns, 0.0F);
      }
    } else {
      gemm_.pack(matrix(head, 2), keys_, value_width_, head.values);
    }
    for (Index row = first_block * block_; row < queries_; row += block_step * block_)
      run_block(head, visible(head, row, std::min(block_, queries_ - row)));
  }

  void run_block(const Head& head, const Block& block) const {
    against_keys(head, block, matrix(head, 0), head.keys, width_, head.scores);
    if (is_gradient_)
      against_keys(head, block, matrix(head, 3), head.values, value_width_, head.gradients);
    for (Index r = 0; r < block.rows; ++r) {
      const ScoreRow<float> row{block.count,
                                static_cast<float>(form_.scale),
                                mask_at<std::uint8_t>(head, form_.keep, block.row + r, block.first),
                                static_cast<float>(form_.fill),
                                mask_at<float>(head, form_.bias, block.row + r, block.first),
                                mask_at<float>(head, form_.factor, block.row + r, block.first),
                                form_.clears_nans};
      if (is_gradient_) {
        kernels_.backward(row, head.scores + r * stride_, head.gradients + r * stride_);
      } else {
        kernels_.forward(row, head.scores + r * stride_);
      }
    }
    if (!is_gradient_) {
      mix(head, block, head.scores, head.values, value_width_, matrix(head, outputs_));
      return;
    }
    mix(head, block, head.gradients, head.plain_keys, width_, matrix(head, outputs_));
    add_to_keys(head, block, head.gradients, matrix(head, 0), width_, matrix(head, outputs_ + 1));
    add_to_keys(head, block, head.scores, matrix(head, 3), value_width_,
                matrix(head, outputs_ + 2));
  }

  const GemmKernels<float>& gemm_;
  const ScoreKernels<float>& kernels_;
  bool flushes_;
  bool is_gradient_;
  ops::AttentionForm form_;
  /// The index of the first output among the operands.
  std::size_t outputs_;
  Index heads_;
  Index queries_;
  Index keys_;
  Index width_;
  Index value_width_;
  /// The row stride of the scores.
  Index stride_;
  std::vector<Sizes> strides_;
  Index block_;
  Index pieces_ = 1;
  Index panels_size_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const StepView& step, const Machine& machine) {
  return std::make_unique<AttentionKernel>(step, machine);
}

}  // namespace gradcut::backend::cpu
