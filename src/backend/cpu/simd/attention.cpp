#include "backend/cpu/simd/attention.hpp"

#include <algorithm>
#include <array>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using math::Index;
using math::infinity;
using math::lanes;
using math::load;
using math::splat;
using math::store;
using math::Tag;
using math::Vector;

HWY_INLINE Vector floats_at(const float* run, Index at, Index count) {
  return at + lanes <= count ? load(run + at) : math::load_some(run + at, count - at, 0);
}

HWY_INLINE hn::Mask<Tag> hidden_at(const ScoreRow& row, Index at) {
  const hn::Rebind<std::uint8_t, Tag> bytes;
  std::uint8_t last[lanes] = {};
  const bool is_whole = at + lanes <= row.count;
  if (!is_whole) std::copy_n(row.keep + at, row.count - at, last);
  const auto truths =
      hn::PromoteTo(math::IntTag(), hn::LoadU(bytes, is_whole ? row.keep + at : last));
  return hn::RebindMask(Tag(), hn::Eq(truths, hn::Zero(math::IntTag())));
}

/// Leaves the exponentials, and returns what makes them probabilities. A NaN reaches their sum,
/// though the maximum may drop it.
HWY_INLINE float exponentials(const ScoreRow& row, float* scores) {
  Vector largest = splat(-infinity);
  for (Index at = 0; at < row.count; at += lanes) {
    Vector score = hn::Mul(load(scores + at), splat(row.scale));
    if (row.keep != nullptr) score = hn::IfThenElse(hidden_at(row, at), splat(row.fill), score);
    if (row.bias != nullptr) score = hn::Add(score, floats_at(row.bias, at, row.count));
    if (at + lanes > row.count)
      score = hn::IfThenElse(hn::FirstN(Tag(), row.count - at), score, splat(-infinity));
    largest = hn::Max(score, largest);
    store(score, scores + at);
  }
  largest = hn::MaxOfLanes(Tag(), largest);
  const Vector shift = hn::IfThenZeroElse(hn::Eq(largest, splat(-infinity)), largest);
  Vector sums = splat(0);
  for (Index at = 0; at < row.count; at += lanes) {
    const Vector e = math::exp_of_negative(hn::Sub(load(scores + at), shift));
    sums = hn::Add(sums, e);
    store(e, scores + at);
  }
  const float total = hn::GetLane(hn::SumOfLanes(Tag(), sums));
  return total == 0 ? 0 : 1 / total;
}

HWY_INLINE Vector weight_at(const ScoreRow& row, Index at, Vector probability) {
  if (row.clears_nans) probability = hn::IfThenZeroElse(hn::IsNaN(probability), probability);
  return row.factor == nullptr ? probability
                               : hn::Mul(probability, floats_at(row.factor, at, row.count));
}

void forward(const ScoreRow& given, float* scores) {
  const ScoreRow row = given;  // a copy, which the stores cannot alias
  const Vector scale = splat(exponentials(row, scores));
  for (Index at = 0; at < row.count; at += lanes)
    store(weight_at(row, at, hn::Mul(load(scores + at), scale)), scores + at);
}

void backward(const ScoreRow& given, float* scores, float* gradients) {
  const ScoreRow row = given;
  const Vector scale = splat(exponentials(row, scores));
  Vector sums = splat(0);
  for (Index at = 0; at < row.count; at += lanes) {
    Vector gradient = load(gradients + at);
    if (at + lanes > row.count)
      gradient = hn::IfThenElseZero(hn::FirstN(Tag(), row.count - at), gradient);
    if (row.factor != nullptr) gradient = hn::Mul(gradient, floats_at(row.factor, at, row.count));
    store(gradient, gradients + at);
    sums = hn::MulAdd(gradient, load(scores + at), sums);
  }
  const Vector expected = hn::Mul(hn::SumOfLanes(Tag(), sums), scale);
  for (Index at = 0; at < row.count; at += lanes) {
    const Vector probability = hn::Mul(load(scores + at), scale);
    Vector gradient =
        hn::Mul(hn::Mul(probability, hn::Sub(load(gradients + at), expected)), splat(row.scale));
    if (row.keep != nullptr) gradient = hn::IfThenZeroElse(hidden_at(row, at), gradient);
    store(gradient, gradients + at);
    store(weight_at(row, at, probability), scores + at);
  }
}

constexpr ScoreKernels table{forward, backward};

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {
const ScoreKernels& score_kernels(Isa isa) { return GRADCUT_TABLE_FOR(isa, table); }
}  // namespace gradcut::backend::cpu
#endif
