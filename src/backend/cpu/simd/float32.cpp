#include "backend/cpu/simd/float32.hpp"

#include <algorithm>
#include <array>

#include "backend/cpu/simd/targets.hpp"
#include "base/philox.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/float32.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE {
namespace {

using Tag = TagOf<float>;
constexpr Index lanes = lanes_of<float>;

void running_sums(const float* x, Index rows, Index stride, Index count, float* out) {
  Index whole = 0;
#if HWY_HAVE_FLOAT64
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  constexpr Index width = hn::MaxLanes(wide);
  whole = count / width * width;
  HWY_ALIGN double totals[Float32Kernels::widest_running_sum];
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

/// Max-pools one vector of channels, starting at channel `at`.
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
    return hn::Mul(
        hn::ConvertTo(Tag(), hn::BitCast(hn::RebindToSigned<Tag>(), hn::ShiftRight<8>(x))),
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

constexpr Float32Kernels table{running_sums, largest_at, uniform};

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {

const Float32Kernels& float32_kernels(Isa isa) { return GRADCUT_TABLE_FOR(isa, table); }

}  // namespace gradcut::backend::cpu
#endif
