// Fused attention and its gradient, for one block of one head's queries at a time. The scores stay
// in the thread's cache, and the gradient recomputes them. Keys that a mask hides from the whole
// block are skipped, which for a causal mask is nearly half.
#include "ops/attention.hpp"

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/partition.hpp"
#include "backend/cpu/simd/attention.hpp"
#include "backend/cpu/simd/gemm.hpp"
#include "backend/cpu/subnormals.hpp"
#include "base/arithmetic.hpp"
#include "base/memory.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const StepView& step, const Machine& machine)
      : gemm_(gemm_kernels<float>(machine.isa)),
        kernels_(score_kernels<float>(machine.isa)),
        flushes_(machine.paths.flush_subnormals),
        is_gradient_(step.node().is(op::attention_gradient)),
        form_(step.node().get<attr::Attention>(), is_gradient_),
        scale_(static_cast<float>(form_.scale)),
        outputs_(step.input_count()),
        heads_(step.operand(0).layout.sizes[2]),
        queries_(step.operand(0).layout.sizes[1]),
        keys_(step.operand(1).layout.sizes[1]),
        width_(step.operand(0).layout.sizes[3]),
        value_width_(step.operand(2).layout.sizes[3]) {
    const Index batch = step.operand(0).layout.sizes[0];
    partition = by_leading_dims(step, batch);
    for (std::size_t i = 0; i < step.operand_count(); ++i) {
      const Layout& layout = step.operand(i).layout;
      const bool is_mask = i >= form_.first_mask && i < outputs_;
      strides_.push_back(is_mask ? broadcast_strides(layout.sizes, layout.strides,
                                                     {batch, heads_, queries_, keys_})
                                 : layout.strides);
      widths_.push_back(layout.sizes.back());
      if (layout.sizes[0] != batch) partition.parts[i] = 1;
    }
    choose_block(machine);
    is_short_ =
        (queries_ + keys_) * (width_ + value_width_) * (is_gradient_ ? 2 : 1) * sizeof(float) <=
        machine.l2_bytes / 2;
    nanoseconds =
        static_cast<double>(batch * heads_ * queries_ * keys_) * (is_gradient_ ? 2.5 : 1) *
        (2 + 0.2 * static_cast<double>(width_ + value_width_)) / static_cast<double>(gemm_.lanes);
    // The gradients of a head's keys are sums over its queries, so the gradient never splits a head
    // between threads.
    const auto workers = static_cast<Index>(machine.tasks_for(nanoseconds));
    if (!is_gradient_ && batch * heads_ < workers)
      pieces_ = std::min(ceil_div(2 * workers, batch * heads_), ceil_div(queries_, block_));
    tasks[0] = workers == 1 ? 1 : std::min(batch * heads_ * pieces_, 4 * workers);
    lay_out_scratch();
  }

  void run(const Launch& launch, std::size_t phase, std::size_t task) const override;
  void run_units(const Launch& launch, Index begin, Index end) const override;

 private:
  class HeadRun;

  /// The parts of a thread's scratch. Rows of queries, keys and values are padded to whole vectors.
  enum Part : std::uint8_t {
    key_rows,
    value_rows,
    key_gradients,
    value_gradients,
    query_rows,
    seed_rows,
    /// The block's queries or seeds, transposed.
    columns,
    /// The block's result, or the gradient of its queries.
    result_rows,
    scores,
    score_gradients,
    keep_mask,
    /// The bias, and then the factor.
    float_mask,
    /// Each query's largest score, and then the scale of its weights.
    scales,
    /// Two bytes for each key.
    survey,
    part_count
  };

  Index padded(Index width) const { return round_up(width, gemm_.lanes); }

  /// Short blocks skip more masked keys, and long ones read the keys fewer times.
  void choose_block(const Machine& machine) {
    const Index least = std::max<Index>(16, 2 * gemm_.lanes);
    const auto fitting = static_cast<Index>(machine.l2_bytes / sizeof(float)) / keys_;
    const Index wanted = form_.keep || form_.bias ? keys_ / 16 : keys_;
    block_ = std::clamp<Index>(std::min(wanted, fitting) / least * least, least,
                               std::max<Index>(48, 2 * least));
    block_ = std::min(block_, padded(queries_));
    // The keys that the products take at once stay in L1 for all of their panels.
    const auto in_l1 = static_cast<Index>(machine.l1_bytes / 2 / sizeof(float)) /
                       std::max({width_, value_width_, block_});
    chunk_ = round_up(std::max<Index>(in_l1, 48), gemm_.tile_rows);
  }

  void lay_out_scratch() {
    const Index widest = padded(std::max(width_, value_width_));
    const Index backward = is_gradient_ ? 1 : 0;
    std::array<Index, part_count> floats{};
    floats[key_rows] = keys_ * padded(width_);
    floats[value_rows] = keys_ * padded(value_width_);
    floats[key_gradients] = backward * floats[key_rows];
    floats[value_gradients] = backward * floats[value_rows];
    floats[query_rows] = floats[columns] = floats[result_rows] = block_ * widest;
    floats[seed_rows] = backward * block_ * widest;
    floats[scores] = keys_ * block_;
    floats[score_gradients] = backward * floats[scores];
    floats[keep_mask] = form_.keep ? floats[scores] : 0;
    floats[float_mask] = form_.bias || form_.factor ? floats[scores] : 0;
    floats[scales] = block_;
    floats[survey] = ceil_div<Index>(keys_, 2);
    for (std::size_t part = 0; part < part_count; ++part) {
      offsets_[part] = scratch_bytes;
      // One more cache line keeps parts of equal size out of each other's cache sets.
      scratch_bytes += round_up(floats[part] * sizeof(float), alignment) + alignment;
    }
  }

  const GemmKernels<float>& gemm_;
  const ScoreKernels<float>& kernels_;
  bool flushes_;
  bool is_gradient_;
  ops::AttentionForm form_;
  float scale_;
  /// The index of the first output among the operands.
  std::size_t outputs_;
  Index heads_;
  Index queries_;
  Index keys_;
  Index width_;
  Index value_width_;
  std::vector<Sizes> strides_;
  std::vector<Index> widths_;
  /// Whether the operands of two heads fit in L2.
  bool is_short_ = false;
  /// The queries in a block, which is also the row stride of the scores.
  Index block_ = 0;
  Index chunk_ = 0;
  Index pieces_ = 1;
  std::array<std::size_t, part_count> offsets_{};
};

/// One head of one item of the batch, on one thread.
class AttentionKernel::HeadRun {
 public:
  HeadRun(const AttentionKernel& kernel, const Launch& launch, Index index)
      : k_(kernel),
        kernels_(kernel.kernels_),
        launch_(launch),
        item_(index / kernel.heads_),
        head_(index % kernel.heads_),
        flush_(kernel.flushes_),
        keys_(rows_for_products(1, key_rows, kernel.width_)),
        values_(rows_for_products(2, value_rows, kernel.value_width_)) {}

  /// Runs every `step`-th block of queries, which balances the load under a causal mask. The last
  /// goes first, since it sees the most keys, and so starts the most of their sums.
  void run(Index skipped, Index step) {
    const Index blocks = ceil_div(k_.queries_, k_.block_);
    for (Index block = blocks - 1 - skipped; block >= 0; block -= step) {
      row_ = block * k_.block_;
      rows_ = std::min(k_.block_, k_.queries_ - row_);
      look_ahead(block + 1 + skipped == blocks, step);
      find_scores();
      if (k_.is_gradient_) {
        backward(block + 1 == blocks);
      } else {
        forward();
      }
    }
    if (!k_.is_gradient_) return;
    write(key_gradients, k_.keys_, k_.width_, &one, 0, operand(k_.outputs_ + 1, 0));
    write(value_gradients, k_.keys_, k_.value_width_, &one, 0, operand(k_.outputs_ + 2, 0));
  }

 private:
  static constexpr float one = 1;

  float* part(Part which) const {
    return reinterpret_cast<float*>(launch_.scratch + k_.offsets_[which]);
  }

  Matrix<float> operand(std::size_t index, Index row) const {
    const Sizes& strides = k_.strides_[index];
    return {static_cast<const float*>(launch_.operands[index]) + item_ * strides[0] +
                row * strides[1] + head_ * strides[2],
            strides[1], strides[3]};
  }

  template <class T>
  Rows<T> mask_from(std::size_t index, Index key) const {
    const Sizes& strides = k_.strides_[index];
    return {static_cast<const T*>(launch_.operands[index]) + item_ * strides[0] +
                head_ * strides[1] + row_ * strides[2] + key,
            strides[2]};
  }

  /// Copies rows to a part, times `scale`. What pads them reaches only the padding of results.
  Rows<float> copy(const Matrix<float>& from, Index rows, Index width, float scale,
                   Part which) const {
    float* const to = part(which);
    const Index stride = k_.padded(width);
    if (from.column_stride == 1) {
      kernels_.scale_rows({from.data, from.row_stride}, rows, width, &scale, 0, to, stride);
      return {to, stride};
    }
    if (from.row_stride == 1) {
      kernels_.transpose({from.data, from.column_stride}, {rows, width, stride}, to);
    } else {
      for (Index i = 0; i < rows * width; ++i)
        to[i / width * stride + i % width] = *from.at(i / width, i % width);
    }
    for (Index row = 0; scale != 1 && row < rows; ++row) {
      for (Index i = row * stride; i < row * stride + width; ++i) to[i] *= scale;
    }
    return {to, stride};
  }

  /// Keys or values that more than one block reads are copied, since their rows may lie so far
  /// apart that they share a few cache sets.
  Rows<float> rows_for_products(std::size_t index, Part which, Index width) const {
    const Matrix<float> given = operand(index, 0);
    if (k_.queries_ <= k_.block_ && given.column_stride == 1 && k_.padded(width) == width)
      return {given.data, given.row_stride};
    return copy(given, k_.keys_, width, 1, which);
  }

  void write(Part which, Index rows, Index width, const float* scales, Index scale_step,
             const Matrix<float>& to) const {
    kernels_.scale_rows({part(which), k_.padded(width)}, rows, width, scales, scale_step,
                        const_cast<float*>(to.data), to.row_stride);
  }

  Region region(std::size_t index, Index heads_ahead, Index row, Index rows) const {
    const Index head = head_ + heads_ahead;
    const Sizes& strides = k_.strides_[index];
    // The next item may not exist, so its address is computed as a number.
    const Index offset =
        (item_ + head / k_.heads_) * strides[0] + row * strides[1] + head % k_.heads_ * strides[2];
    Region found = GemmOperand(launch_.operands[index], strides[1], strides[3], f32)
                       .region(rows, k_.widths_[index]);
    found.first += offset * Index{sizeof(float)};
    return found;
  }

  /// Chooses what the products prefetch. A head's rows lie far apart, so the processor does not
  /// foresee them. A short head fetches its results and all that the next head reads, and a long
  /// one does the like for each block.
  void look_ahead(bool is_first, Index step) {
    if (!k_.is_short_ || is_first) {
      Region* end = ahead_.data();
      const auto add = [&](std::size_t index, Index heads_ahead, Index row, Index rows) {
        *end++ = region(index, heads_ahead, row, rows);
      };
      const Index next = k_.is_short_ ? 0 : std::max<Index>(row_ - step * k_.block_, 0);
      const Index count = k_.is_short_ ? k_.queries_ : k_.block_;
      add(k_.outputs_, 0, k_.is_short_ ? 0 : row_, k_.is_short_ ? count : rows_);
      add(0, k_.is_short_ ? 1 : 0, next, count);
      if (k_.is_gradient_) add(3, k_.is_short_ ? 1 : 0, next, count);
      for (std::size_t index = 1; k_.is_short_ && index < 3; ++index) {
        add(index, 1, 0, k_.keys_);
        if (k_.is_gradient_) add(k_.outputs_ + index, 0, 0, k_.keys_);
      }
      prefetcher_.need_later({ahead_.data(), end});
    }
  }

  /// The shape of the scores from a key on.
  ScoreShape shape_from(Index key) const { return {end_ - key, rows_, k_.block_}; }
  float* row_of(Part which, Index key) const { return part(which) + (key - first_) * k_.block_; }

  /// Finds the keys that any of the block's queries sees, and the first of those that is masked.
  void survey_masks(bool may_skip) {
    first_ = 0;
    masked_ = end_ = k_.keys_;
    const ops::AttentionForm& form = k_.form_;
    if (!form.keep && !form.bias) return;
    auto* const seen = reinterpret_cast<std::uint8_t*>(part(survey));
    std::uint8_t* const plain = seen + k_.keys_;
    std::fill_n(seen, 2 * k_.keys_, 1);
    if (form.keep) {
      kernels_.survey_keep(mask_from<std::uint8_t>(*form.keep, 0), shape_from(0), seen, plain);
      if (!(form.fill < hiding_score)) std::fill_n(seen, k_.keys_, 1);
    }
    if (form.bias)
      kernels_.survey_bias(mask_from<float>(*form.bias, 0), shape_from(0), seen, plain);
    const auto find = [&](const std::uint8_t* flags, int flag) {
      const void* const found = std::memchr(flags + first_, flag, end_ - first_);
      return found == nullptr ? end_ : static_cast<const std::uint8_t*>(found) - flags;
    };
    if (const Index first = find(seen, 1); may_skip && first < end_) {
      first_ = first;
      for (std::uint64_t eight = 0; end_ >= 8 && eight == 0; end_ -= eight == 0 ? 8 : 0)
        std::memcpy(&eight, seen + end_ - 8, sizeof(eight));
      while (seen[end_ - 1] == 0) --end_;
    }
    masked_ = find(plain, 0);
  }

  /// Multiplies the keys or values in sight by the block's transposed queries or seeds.
  void against(Rows<float> keys, Rows<float> queries, Index width, Part to) {
    const GemmKernels<float>& gemm = k_.gemm_;
    if (2 * rows_ <= gemm.lanes && width >= 2 * gemm.lanes) {
      gemm.multiply_thin({{keys.data + first_ * keys.stride, keys.stride, 1},
                          {queries.data, 1, queries.stride},
                          part(to),
                          k_.block_,
                          end_ - first_,
                          rows_,
                          width,
                          width,
                          nullptr});
      return;
    }
    kernels_.transpose(queries, {width, rows_, k_.block_}, part(columns));
    for (Index key = first_; key < end_; key += k_.chunk_) {
      gemm.multiply_in_place({{keys.data + key * keys.stride, keys.stride, 1},
                              {part(columns), k_.block_, 1},
                              row_of(to, key),
                              k_.block_,
                              std::min(k_.chunk_, end_ - key),
                              k_.padded(rows_),
                              width,
                              width,
                              nullptr},
                             prefetcher_);
    }
  }

  /// Sums the keys or values in sight, with a weight for each query, into `result_rows`.
  void mix(Part weights, Rows<float> keys, Index width) {
    for (Index key = first_; key < end_; key += k_.chunk_) {
      const Index count = std::min(k_.chunk_, end_ - key);
      k_.gemm_.multiply_in_place({{row_of(weights, key), 1, k_.block_},
                                  {keys.data + key * keys.stride, keys.stride, 1},
                                  part(result_rows),
                                  k_.padded(width),
                                  rows_,
                                  k_.padded(width),
                                  count,
                                  count,
                                  nullptr,
                                  key > first_},
                                 prefetcher_);
    }
  }

  /// Adds the block's queries or seeds, with a weight for each key, to the sums of the keys in
  /// sight.
  void spread(Part weights, Rows<float> queries, Part sums, bool is_first) {
    const Index stride = queries.stride;
    if (is_first) {
      std::fill_n(part(sums), first_ * stride, 0.0F);
      std::fill(part(sums) + end_ * stride, part(sums) + k_.keys_ * stride, 0.0F);
    }
    for (Index key = first_; key < end_; key += k_.chunk_) {
      k_.gemm_.multiply_in_place({{row_of(weights, key), k_.block_, 1},
                                  {queries.data, stride, 1},
                                  part(sums) + key * stride,
                                  stride,
                                  std::min(k_.chunk_, end_ - key),
                                  stride,
                                  rows_,
                                  rows_,
                                  nullptr,
                                  !is_first},
                                 prefetcher_);
    }
  }

  /// Computes the masked scores and their maxima. Keys may be skipped only beside a live one, so a
  /// block in which some query has none is computed again with all keys.
  void find_scores() {
    const ops::AttentionForm& form = k_.form_;
    queries_ = copy(operand(0, row_), rows_, k_.width_, k_.scale_, query_rows);
    for (const bool may_skip : {true, false}) {
      survey_masks(may_skip);
      against(keys_, queries_, k_.width_, scores);
      if (const ScoreShape shape = shape_from(masked_); shape.keys > 0) {
        if (form.keep)
          kernels_.transpose_keep(mask_from<std::uint8_t>(*form.keep, masked_), shape,
                                  part(keep_mask));
        if (form.bias)
          kernels_.transpose(mask_from<float>(*form.bias, masked_), shape, part(float_mask));
        kernels_.mask(shape, form.keep ? part(keep_mask) : nullptr, static_cast<float>(form.fill),
                      form.bias ? part(float_mask) : nullptr, row_of(scores, masked_));
      }
      kernels_.find_largest(shape_from(first_), part(scores), part(scales));
      const auto is_dead = [](float largest) { return largest < least_live_score; };
      if (end_ - first_ == k_.keys_ || std::none_of(part(scales), part(scales) + rows_, is_dead))
        return;
    }
  }

  const float* factor() const {
    if (!k_.form_.factor) return nullptr;
    kernels_.transpose(mask_from<float>(*k_.form_.factor, first_), shape_from(first_),
                       part(float_mask));
    return part(float_mask);
  }

  void forward() {
    kernels_.forward(shape_from(first_), factor(), k_.form_.clears_nans, part(scales),
                     part(scores));
    mix(scores, values_, k_.value_width_);
    write(result_rows, rows_, k_.value_width_, part(scales), 1, operand(k_.outputs_, row_));
  }

  void backward(bool is_first) {
    const Rows<float> seeds = copy(operand(3, row_), rows_, k_.value_width_, 1, seed_rows);
    against(values_, seeds, k_.value_width_, score_gradients);
    kernels_.backward(shape_from(first_), factor(), k_.form_.clears_nans, part(scales),
                      part(scores), part(score_gradients));
    if (k_.form_.keep)
      kernels_.mask(shape_from(masked_), part(keep_mask), 0, nullptr,
                    row_of(score_gradients, masked_));
    spread(scores, seeds, value_gradients, is_first);
    spread(score_gradients, queries_, key_gradients, is_first);
    mix(score_gradients, keys_, k_.width_);
    write(result_rows, rows_, k_.width_, &k_.scale_, 0, operand(k_.outputs_, row_));
  }

  const AttentionKernel& k_;
  const ScoreKernels<float>& kernels_;
  const Launch& launch_;
  Index item_;
  Index head_;
  FlushSubnormals flush_;
  Rows<float> keys_;
  Rows<float> values_;
  Prefetcher prefetcher_;
  std::array<Region, 7> ahead_;
  /// The current block: its first query, their number, and the queries times the scale.
  Index row_ = 0;
  Index rows_ = 0;
  Rows<float> queries_{};
  /// The keys in sight are from `first_` to `end_`. No mask touches those before `masked_`.
  Index first_ = 0;
  Index masked_ = 0;
  Index end_ = 0;
};

void AttentionKernel::run(const Launch& launch, std::size_t /*phase*/, std::size_t task) const {
  const WorkRange share(partition.units * heads_ * pieces_, tasks[0], task);
  for (Index unit = share.begin; unit < share.end; ++unit)
    HeadRun(*this, launch, unit / pieces_).run(unit % pieces_, pieces_);
}

void AttentionKernel::run_units(const Launch& launch, Index begin, Index end) const {
  for (Index head = begin * heads_; head < end * heads_; ++head)
    HeadRun(*this, launch, head).run(0, 1);
}

}  // namespace

std::unique_ptr<Kernel> make_attention(const StepView& step, const Machine& machine) {
  return std::make_unique<AttentionKernel>(step, machine);
}

}  // namespace gradcut::backend::cpu
