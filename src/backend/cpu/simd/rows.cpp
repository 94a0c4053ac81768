#include "backend/cpu/simd/rows.hpp"

#include <algorithm>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/rows.cpp"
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

template <Fold fold>
constexpr float neutral = fold == Fold::sum ? 0 : (fold == Fold::max ? -infinity : infinity);

template <Fold fold>
HWY_INLINE Vector combine(Vector a, Vector b) {
  if constexpr (fold == Fold::sum) return hn::Add(a, b);
  return fold == Fold::max ? math::larger(a, b) : math::smaller(a, b);
}

template <Fold fold>
HWY_INLINE float combine_lanes(Vector x) {
  const Tag d;
  if constexpr (fold == Fold::sum) return hn::GetLane(hn::SumOfLanes(d, x));
  if (!hn::AllFalse(d, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(fold == Fold::max ? hn::MaxOfLanes(d, x) : hn::MinOfLanes(d, x));
}

template <Fold fold>
float along(const float* run, Index count) {
  // Four totals hide the latency of an addition.
  Vector totals[4] = {splat(neutral<fold>), splat(neutral<fold>), splat(neutral<fold>),
                      splat(neutral<fold>)};
  Index done = 0;
  for (; done + 4 * lanes <= count; done += 4 * lanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) totals[i] = combine<fold>(totals[i], load(run + done + i * lanes));
  }
  Vector total =
      combine<fold>(combine<fold>(totals[0], totals[1]), combine<fold>(totals[2], totals[3]));
  for (; done + lanes <= count; done += lanes) total = combine<fold>(total, load(run + done));
  if (done < count) {
    total = combine<fold>(total, math::load_some(run + done, count - done, neutral<fold>));
  }
  return combine_lanes<fold>(total);
}

template <Fold fold, int Vectors>
HWY_INLINE void across_strip(const float* first, Index rows, Index stride, float* out) {
  Vector totals[Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Vectors; ++i) totals[i] = splat(neutral<fold>);
  for (Index row = 0; row < rows; ++row, first += stride) {
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i) totals[i] = combine<fold>(totals[i], load(first + i * lanes));
  }
#pragma GCC unroll 8
  for (int i = 0; i < Vectors; ++i)
    store(combine<fold>(load(out + i * lanes), totals[i]), out + i * lanes);
}

template <Fold fold>
void across(const float* first, Index rows, Index stride, Index count, float* totals) {
  Index done = 0;
  for (; done + 8 * lanes <= count; done += 8 * lanes) {
    across_strip<fold, 8>(first + done, rows, stride, totals + done);
  }
  for (; done + lanes <= count; done += lanes) {
    across_strip<fold, 1>(first + done, rows, stride, totals + done);
  }
  for (; done < count; ++done) {
    Vector total = splat(neutral<fold>);
    for (Index row = 0; row < rows; ++row)
      total = combine<fold>(total, splat(first[row * stride + done]));
    totals[done] = hn::GetLane(combine<fold>(splat(totals[done]), total));
  }
}

RowExponentials exponentials(const float* row, Index count, float* out) {
  const float largest = along<Fold::max>(row, count);
  const float shift = largest == -infinity ? 0 : largest;
  // Lanes are summed in runs, so that a long row loses no precision.
  constexpr Index run = 256 * lanes;
  double total = 0;
  for (Index done = 0; done < count;) {
    const Index end = std::min(count, done + run);
    Vector sum = splat(0);
    for (; done + lanes <= end; done += lanes) {
      const Vector e = math::exp(hn::Sub(load(row + done), splat(shift)));
      if (out != nullptr) store(e, out + done);
      sum = hn::Add(sum, e);
    }
    if (done < end) {
      const Vector x = math::load_some(row + done, end - done, -infinity);
      const Vector e = math::exp(hn::Sub(x, splat(shift)));
      if (out != nullptr) math::store_some(e, end - done, out + done);
      sum = hn::Add(sum, e);
      done = end;
    }
    total += combine_lanes<Fold::sum>(sum);
  }
  return {shift, static_cast<float>(total)};
}

void affine(const float* x, Index count, float shift, float scale, float offset, float* out) {
  Index done = 0;
  for (; done + lanes <= count; done += lanes) {
    const Vector scaled = hn::Mul(hn::Sub(load(x + done), splat(shift)), splat(scale));
    store(hn::Add(scaled, splat(offset)), out + done);
  }
  for (; done < count; ++done) out[done] = (x[done] - shift) * scale + offset;
}

HWY_INLINE void adam_vector(const AdamFactors& f, Vector gradient, Vector& weight, Vector& mean,
                            Vector& square) {
  mean = hn::MulAdd(splat(f.beta1), mean, hn::Mul(splat(f.one_minus_beta1), gradient));
  square = hn::MulAdd(splat(f.beta2), square,
                      hn::Mul(splat(f.one_minus_beta2), hn::Mul(gradient, gradient)));
  const Vector root = hn::MulAdd(hn::Sqrt(square), splat(f.root_scale), splat(f.epsilon));
  weight = hn::NegMulAdd(splat(f.step_size), hn::Div(mean, root), weight);
}

void adam(const AdamFactors& given, const std::array<const float*, 4>& in,
          const std::array<float*, 3>& out, Index count) {
  const AdamFactors factors = given;  // copies, which the stores cannot alias
  const auto [weights, gradients, means, squares] = in;
  const auto [next_weights, next_means, next_squares] = out;
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    Vector weight = load(weights + i);
    Vector mean = load(means + i);
    Vector square = load(squares + i);
    adam_vector(factors, load(gradients + i), weight, mean, square);
    store(weight, next_weights + i);
    store(mean, next_means + i);
    store(square, next_squares + i);
  }
  if (const Index rest = count - i; rest > 0) {
    Vector weight = math::load_some(weights + i, rest, 0);
    Vector mean = math::load_some(means + i, rest, 0);
    Vector square = math::load_some(squares + i, rest, 0);
    adam_vector(factors, math::load_some(gradients + i, rest, 0), weight, mean, square);
    math::store_some(weight, rest, next_weights + i);
    math::store_some(mean, rest, next_means + i);
    math::store_some(square, rest, next_squares + i);
  }
}

template <Fold fold>
constexpr FoldKernels fold_kernels{along<fold>, across<fold>};

constexpr RowKernels table{
    {fold_kernels<Fold::sum>, fold_kernels<Fold::max>, fold_kernels<Fold::min>},
    exponentials,
    affine,
    adam};

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {
const RowKernels& row_kernels(Isa isa) { return GRADCUT_TABLE_FOR(isa, table); }
}  // namespace gradcut::backend::cpu
#endif
