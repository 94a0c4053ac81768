#include "backend/cpu/simd/rows.hpp"

#include <algorithm>

#include "backend/cpu/simd/targets.hpp"
#include "base/philox.hpp"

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

/// Calls `strip.operator()<Vectors>(column)` for the widest strips that fit, and returns the end.
template <class Strip>
HWY_INLINE Index for_each_strip(Index count, const Strip& strip) {
  Index done = 0;
  for (; done + 8 * lanes <= count; done += 8 * lanes) strip.template operator()<8>(done);
  for (; done + 4 * lanes <= count; done += 4 * lanes) strip.template operator()<4>(done);
  for (; done + 2 * lanes <= count; done += 2 * lanes) strip.template operator()<2>(done);
  for (; done + lanes <= count; done += lanes) strip.template operator()<1>(done);
  return done;
}

template <Fold fold>
void across(const float* first, Index rows, Index stride, Index count, float* totals) {
  Index done = for_each_strip(count, [&]<int Vectors>(Index at) HWY_ATTR {
    across_strip<fold, Vectors>(first + at, rows, stride, totals + at);
  });
  if (done == count) return;
  if (count >= lanes) {
    // The last vector overlaps the one before, whose totals are put back.
    const Index at = count - lanes;
    const Vector before = load(totals + at);
    across_strip<fold, 1>(first + at, rows, stride, totals + at);
    store(hn::IfThenElse(hn::FirstN(Tag(), done - at), before, load(totals + at)), totals + at);
    return;
  }
  for (; done < count; ++done) {
    Vector total = splat(neutral<fold>);
    for (Index row = 0; row < rows; ++row)
      total = combine<fold>(total, splat(first[row * stride + done]));
    totals[done] = hn::GetLane(combine<fold>(splat(totals[done]), total));
  }
}

void squares_across(const float* first, Index rows, Index stride, Index count, const float* centres,
                    float* totals) {
  Index done = for_each_strip(count, [&]<int Vectors>(Index at) HWY_ATTR {
    Vector sums[Vectors];
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i) sums[i] = splat(0);
    for (Index row = 0; row < rows; ++row) {
#pragma GCC unroll 8
      for (int i = 0; i < Vectors; ++i) {
        const Vector distance =
            hn::Sub(load(first + row * stride + at + i * lanes), load(centres + at + i * lanes));
        sums[i] = hn::MulAdd(distance, distance, sums[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i)
      store(hn::Add(load(totals + at + i * lanes), sums[i]), totals + at + i * lanes);
  });
  for (; done < count; ++done) {
    float sum = 0;
    for (Index row = 0; row < rows; ++row) {
      const float distance = first[row * stride + done] - centres[done];
      sum += distance * distance;
    }
    totals[done] += sum;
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
    // The largest terms are summed apart, or they would swallow a small loss.
    Vector sum = splat(0);
    Vector ones = splat(0);
    const auto add = [&](Vector e) HWY_ATTR {
      const auto is_one = hn::Eq(e, splat(1));
      sum = hn::Add(sum, hn::IfThenZeroElse(is_one, e));
      ones = hn::Add(ones, hn::IfThenElseZero(is_one, e));
    };
    for (; done + lanes <= end; done += lanes) {
      const Vector e = math::exp(hn::Sub(load(row + done), splat(shift)));
      if (out != nullptr) store(e, out + done);
      add(e);
    }
    if (done < end) {
      const Vector x = math::load_some(row + done, end - done, -infinity);
      const Vector e = math::exp(hn::Sub(x, splat(shift)));
      if (out != nullptr) math::store_some(e, end - done, out + done);
      add(e);
      done = end;
    }
    total += double{combine_lanes<Fold::sum>(sum)} + combine_lanes<Fold::sum>(ones);
  }
  return {shift, total};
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
  weight = hn::NegMulAdd(splat(f.step_size), hn::Div(mean, root), hn::Mul(weight, splat(f.kept)));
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

float dot(const float* a, const float* b, Index count, float shift) {
  const auto term = [&](Vector x, Vector y, Vector total) HWY_ATTR {
    return hn::MulAdd(hn::Sub(x, splat(shift)), hn::Sub(y, splat(shift)), total);
  };
  Vector even = splat(0);
  Vector odd = splat(0);
  Index i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    even = term(load(a + i), load(b + i), even);
    odd = term(load(a + i + lanes), load(b + i + lanes), odd);
  }
  for (; i + lanes <= count; i += lanes) even = term(load(a + i), load(b + i), even);
  if (i < count)
    even = term(math::load_some(a + i, count - i, shift), math::load_some(b + i, count - i, shift),
                even);
  return combine_lanes<Fold::sum>(hn::Add(even, odd));
}

void residual(const float* x, const float* y, Index count, float shift, float slope, float scale,
              float* out) {
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    store(hn::Mul(hn::NegMulAdd(load(y + i), splat(slope), hn::Sub(load(x + i), splat(shift))),
                  splat(scale)),
          out + i);
  }
  for (; i < count; ++i) out[i] = (x[i] - shift - y[i] * slope) * scale;
}

void running_sums(const float* x, Index rows, Index stride, Index count, float* out) {
  Index whole = 0;
#if HWY_HAVE_FLOAT64
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  constexpr Index width = hn::MaxLanes(wide);
  whole = count / width * width;
  HWY_ALIGN double totals[RowKernels::widest_running_sum];
  std::fill_n(totals, whole, 0);
  for (Index row = 0; row < rows && whole > 0; ++row) {
    for (Index i = 0; i < whole; i += width) {
      const auto total = hn::Add(hn::Load(wide, totals + i),
                                 hn::PromoteTo(wide, hn::LoadU(narrow, x + row * stride + i)));
      hn::Store(total, wide, totals + i);
      hn::StoreU(hn::DemoteTo(narrow, total), narrow, out + row * stride + i);
    }
  }
#endif
  for (Index i = whole; i < count; ++i) {
    double total = 0;
    for (Index row = 0; row < rows; ++row)
      out[row * stride + i] = static_cast<float>(total += x[row * stride + i]);
  }
}

template <int Vectors>
HWY_INLINE void products_strip(std::span<const RunPair> pairs, Index at, float* out,
                               bool accumulate) {
  Vector totals[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) totals[v] = splat(0);
  for (const RunPair& pair : pairs) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      totals[v] = hn::MulAdd(load(pair.first + at + v * lanes), load(pair.second + at + v * lanes),
                             totals[v]);
  }
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v)
    store(accumulate ? hn::Add(load(out + at + v * lanes), totals[v]) : totals[v],
          out + at + v * lanes);
}

void sum_of_products(std::span<const RunPair> pairs, Index count, float* out, bool accumulate) {
  Index i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) products_strip<4>(pairs, i, out, accumulate);
  for (; i + lanes <= count; i += lanes) products_strip<1>(pairs, i, out, accumulate);
  for (; i < count; ++i) {
    float total = 0;
    for (const RunPair& pair : pairs) total += pair.first[i] * pair.second[i];
    out[i] = accumulate ? out[i] + total : total;
  }
}

/// From the channel `at` on.
template <class D>
HWY_INLINE void largest_in_lanes(D d, const Windows& windows, Index at, float* out,
                                 std::int32_t* winners) {
  const hn::RebindToSigned<D> ints;
  const auto [image, channels, taps, first, step, count] = windows;
  for (Index i = 0; i < count; ++i) {
    const Index corner = first + i * step;
    const float* const pixels = image + corner * channels + at;
    auto best = hn::LoadU(d, pixels + taps[0] * channels);
    auto winner = hn::Set(ints, taps[0]);
    for (const std::int32_t tap : taps.subspan(1)) {
      const auto x = hn::LoadU(d, pixels + tap * channels);
      const auto stays = hn::Or(hn::Le(x, best), hn::IsNaN(best));
      best = hn::IfThenElse(stays, best, x);
      winner = hn::IfThenElse(hn::RebindMask(ints, stays), winner, hn::Set(ints, tap));
    }
    hn::StoreU(best, d, out + i * channels + at);
    hn::StoreU(hn::Add(winner, hn::Set(ints, static_cast<std::int32_t>(corner))), ints,
               winners + i * channels + at);
  }
}

void largest_at(const Windows& windows, float* out, std::int32_t* winners) {
  const Index channels = windows.channels;
  for (Index i = 0; i < channels && channels >= lanes; i += lanes)
    largest_in_lanes(Tag(), windows, std::min(i, channels - lanes), out, winners);
  for (Index i = 0; i < channels && channels < lanes; ++i)
    largest_in_lanes(hn::CappedTag<float, 1>(), windows, i, out, winners);
}

#if HWY_TARGET == HWY_SCALAR
void uniform(std::uint64_t key, std::uint64_t low, std::uint64_t high, Index count, float* out) {
  for (Index i = 0; i < count; ++i)
    out[i] = static_cast<float>(philox(key, low + i / 4, high)[i % 4] >> 8) * 0x1p-24F;
}
#else
/// `philox` of base/philox.hpp, with a counter in each lane.
void uniform(std::uint64_t key, std::uint64_t low, std::uint64_t high, Index count, float* out) {
  const hn::RebindToUnsigned<Tag> d;
  using Words = hn::Vec<decltype(d)>;
  const auto word = [&](std::uint64_t bits)
                        HWY_ATTR { return hn::Set(d, static_cast<std::uint32_t>(bits)); };
  const auto upper_product = [&](Words x, std::uint32_t factor) HWY_ATTR {
    const hn::Repartition<std::uint64_t, decltype(d)> pairs;
    const auto odd =
        hn::MulEven(hn::BitCast(d, hn::ShiftRight<32>(hn::BitCast(pairs, x))), word(factor));
    return hn::OddEven(hn::BitCast(d, odd),
                       hn::BitCast(d, hn::ShiftRight<32>(hn::MulEven(x, word(factor)))));
  };
  const auto unit = [&](Words x) HWY_ATTR {
    return hn::Mul(hn::ConvertTo(Tag(), hn::BitCast(math::IntTag(), hn::ShiftRight<8>(x))),
                   splat(0x1p-24F));
  };
  for (Index done = 0; done < count; done += 4 * lanes, low += lanes) {
    Words w[4] = {hn::Add(word(low), hn::Iota(d, 0)), word(low >> 32), word(high),
                  word(high >> 32)};
    for (std::uint64_t round = 0; round < 10; ++round) {
      const Words first = hn::Xor(hn::Xor(upper_product(w[2], philox_factors[1]), w[1]),
                                  word(key + round * philox_steps[0]));
      const Words third = hn::Xor(hn::Xor(upper_product(w[0], philox_factors[0]), w[3]),
                                  word((key >> 32) + round * philox_steps[1]));
      w[1] = hn::Mul(w[2], word(philox_factors[1]));
      w[3] = hn::Mul(w[0], word(philox_factors[0]));
      w[0] = first;
      w[2] = third;
    }
    HWY_ALIGN float last[4 * lanes];
    const bool is_whole = done + 4 * lanes <= count;
    hn::StoreInterleaved4(unit(w[0]), unit(w[1]), unit(w[2]), unit(w[3]), Tag(),
                          is_whole ? out + done : last);
    if (!is_whole) std::copy_n(last, count - done, out + done);
  }
}
#endif

template <Fold fold>
constexpr FoldKernels fold_kernels{along<fold>, across<fold>};

constexpr RowKernels table{
    {fold_kernels<Fold::sum>, fold_kernels<Fold::max>, fold_kernels<Fold::min>},
    squares_across,
    exponentials,
    affine,
    adam,
    dot,
    residual,
    running_sums,
    sum_of_products,
    largest_at,
    uniform};

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {
const RowKernels& row_kernels(Isa isa) { return GRADCUT_TABLE_FOR(isa, table); }
}  // namespace gradcut::backend::cpu
#endif
