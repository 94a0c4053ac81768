// The microkernels of `attention.hpp`.
// Highway includes this once for each target, hence the toggling guard.
#if defined(GRADCUT_SIMD_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADCUT_SIMD_ATTENTION_INL
#undef GRADCUT_SIMD_ATTENTION_INL
#else
#define GRADCUT_SIMD_ATTENTION_INL
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "backend/cpu/simd/attention.hpp"
#include "backend/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE::scores {

template <class T>
HWY_INLINE VectorOf<T> elements_at(const T* run, Index at, Index count) {
  return at + lanes_of<T> <= count ? load(run + at) : load_some(run + at, count - at, 0);
}

template <class T>
HWY_INLINE hn::Mask<TagOf<T>> hidden_at(const ScoreRow<T>& row, Index at) {
  const hn::Rebind<std::uint8_t, TagOf<T>> bytes;
  std::uint8_t last[lanes_of<T>] = {};
  const bool is_whole = at + lanes_of<T> <= row.count;
  if (!is_whole) std::copy_n(row.keep + at, row.count - at, last);
  const hn::Rebind<std::int32_t, TagOf<T>> ints;
  const auto truths = hn::PromoteTo(ints, hn::LoadU(bytes, is_whole ? row.keep + at : last));
  if constexpr (sizeof(T) == sizeof(std::int32_t)) {
    return hn::RebindMask(TagOf<T>(), hn::Eq(truths, hn::Zero(ints)));
  } else {
    return hn::Eq(hn::PromoteTo(TagOf<T>(), truths), splat<T>(0));
  }
}

/// Replaces the scores with their exponentials, and returns the factor that normalises them. A NaN
/// reaches the sum even if the maximum drops it.
template <class T>
HWY_INLINE T exponentials(const ScoreRow<T>& row, T* scores) {
  VectorOf<T> largest = splat<T>(-infinity_of<T>);
  for (Index at = 0; at < row.count; at += lanes_of<T>) {
    VectorOf<T> score = hn::Mul(load(scores + at), splat<T>(row.scale));
    if (row.keep != nullptr) score = hn::IfThenElse(hidden_at(row, at), splat<T>(row.fill), score);
    if (row.bias != nullptr) score = hn::Add(score, elements_at(row.bias, at, row.count));
    if (at + lanes_of<T> > row.count)
      score =
          hn::IfThenElse(hn::FirstN(TagOf<T>(), row.count - at), score, splat<T>(-infinity_of<T>));
    largest = hn::Max(score, largest);
    store(score, scores + at);
  }
  largest = hn::MaxOfLanes(TagOf<T>(), largest);
  const VectorOf<T> shift = hn::IfThenZeroElse(hn::Eq(largest, splat<T>(-infinity_of<T>)), largest);
  VectorOf<T> sums = splat<T>(0);
  for (Index at = 0; at < row.count; at += lanes_of<T>) {
    const VectorOf<T> e = math::exp_of_negative(hn::Sub(load(scores + at), shift));
    sums = hn::Add(sums, e);
    store(e, scores + at);
  }
  const T total = hn::GetLane(hn::SumOfLanes(TagOf<T>(), sums));
  return total == 0 ? 0 : 1 / total;
}

template <class T>
HWY_INLINE VectorOf<T> weight_at(const ScoreRow<T>& row, Index at, VectorOf<T> probability) {
  if (row.clears_nans) probability = hn::IfThenZeroElse(hn::IsNaN(probability), probability);
  return row.factor == nullptr ? probability
                               : hn::Mul(probability, elements_at(row.factor, at, row.count));
}

template <class T>
void forward(const ScoreRow<T>& given, T* scores) {
  const ScoreRow<T> row = given;  // a copy, which the stores cannot alias
  const VectorOf<T> scale = splat<T>(exponentials(row, scores));
  for (Index at = 0; at < row.count; at += lanes_of<T>)
    store(weight_at(row, at, hn::Mul(load(scores + at), scale)), scores + at);
}

template <class T>
void backward(const ScoreRow<T>& given, T* scores, T* gradients) {
  const ScoreRow<T> row = given;
  const VectorOf<T> scale = splat<T>(exponentials(row, scores));
  VectorOf<T> sums = splat<T>(0);
  for (Index at = 0; at < row.count; at += lanes_of<T>) {
    VectorOf<T> gradient = load(gradients + at);
    if (at + lanes_of<T> > row.count)
      gradient = hn::IfThenElseZero(hn::FirstN(TagOf<T>(), row.count - at), gradient);
    if (row.factor != nullptr) gradient = hn::Mul(gradient, elements_at(row.factor, at, row.count));
    store(gradient, gradients + at);
    sums = hn::MulAdd(gradient, load(scores + at), sums);
  }
  const VectorOf<T> expected = hn::Mul(hn::SumOfLanes(TagOf<T>(), sums), scale);
  for (Index at = 0; at < row.count; at += lanes_of<T>) {
    const VectorOf<T> probability = hn::Mul(load(scores + at), scale);
    VectorOf<T> gradient =
        hn::Mul(hn::Mul(probability, hn::Sub(load(gradients + at), expected)), splat<T>(row.scale));
    if (row.keep != nullptr) gradient = hn::IfThenZeroElse(hidden_at(row, at), gradient);
    store(gradient, gradients + at);
    store(weight_at(row, at, probability), scores + at);
  }
}

template <class T>
constexpr ScoreKernels<T> kernels{forward<T>, backward<T>};

}  // namespace gradcut::backend::cpu::HWY_NAMESPACE::scores
HWY_AFTER_NAMESPACE();

#endif
