// A correlation is the transpose of a polynomial product, which is interpolated from its values at
// some points. Each 2-D transform is a 1-D one, applied to a tile's columns and then to its rows.
#include "backend/cpu/simd/winograd.hpp"

#include <algorithm>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE {
namespace {

/// A vector with arithmetic operators.
template <class D>
struct Lanes {
  // GCC would compile a defaulted constructor for the baseline, where Arm's vectors cannot be made.
  HWY_INLINE Lanes() {}  // NOLINT(modernize-use-equals-default)
  HWY_INLINE Lanes(hn::Vec<D> vector) : raw(vector) {}

  HWY_INLINE Lanes operator+(Lanes other) const { return {hn::Add(raw, other.raw)}; }
  HWY_INLINE Lanes operator-(Lanes other) const { return {hn::Sub(raw, other.raw)}; }
  HWY_INLINE Lanes operator*(hn::TFromD<D> factor) const {
    return {hn::Mul(raw, hn::Set(D(), factor))};
  }
  /// Returns this + factor * other.
  HWY_INLINE Lanes plus(hn::TFromD<D> factor, Lanes other) const {
    return {hn::MulAdd(hn::Set(D(), factor), other.raw, raw)};
  }
  HWY_INLINE Lanes minus(hn::TFromD<D> factor, Lanes other) const {
    return {hn::NegMulAdd(hn::Set(D(), factor), other.raw, raw)};
  }

  hn::Vec<D> raw;
};

enum class Line : std::uint8_t { source, weights, seed, result, weights_gradient };

/// F(2, 3), with the interpolation points 0, 1, -1 and infinity.
struct WinogradF2 {
  static constexpr int m = 2;

  template <Line line, class V>
  static HWY_INLINE void apply(const V* x, V* y) {
    if constexpr (line == Line::source) {
      y[0] = x[0] - x[2];
      y[1] = x[2] + x[1];
      y[2] = x[2] - x[1];
      y[3] = x[3] - x[1];
    } else if constexpr (line == Line::weights) {
      const V even = (x[0] + x[2]) * 0.5F;
      y[0] = x[0];
      y[1] = even.plus(0.5F, x[1]);
      y[2] = even.minus(0.5F, x[1]);
      y[3] = x[2];
    } else if constexpr (line == Line::seed) {
      y[0] = x[0];
      y[1] = x[0] + x[1];
      y[2] = x[0] - x[1];
      y[3] = x[1];
    } else if constexpr (line == Line::result) {
      y[0] = x[0] + (x[1] + x[2]);
      y[1] = x[3] + (x[1] - x[2]);
    } else {
      y[0] = x[0].plus(0.5F, x[1] + x[2]);
      y[1] = (x[1] - x[2]) * 0.5F;
      y[2] = x[3].plus(0.5F, x[1] + x[2]);
    }
  }
};

/// F(4, 3), with the interpolation points 0, a, -a, b, -b and infinity. These values of a and b
/// give a quarter of the rounding error that 1 and 2 would.
template <class T>
struct WinogradF4 {
  static constexpr int m = 4;
  static constexpr T a = 0.75F;
  static constexpr T b = 1.5F;
  static constexpr T aa = a * a;
  static constexpr T bb = b * b;
  /// One over the product of a point's distances from the others.
  static constexpr T at_0 = 1 / (aa * bb);
  static constexpr T at_a = 1 / (2 * aa * (aa - bb));
  static constexpr T at_b = 1 / (2 * bb * (bb - aa));

  /// A polynomial's values at a point and at its negative.
  template <class V>
  static HWY_INLINE void mirror(V even, V odd, T point, V* y) {
    y[0] = even.plus(point, odd);
    y[1] = even.minus(point, odd);
  }

  template <Line line, class V>
  static HWY_INLINE void apply(const V* x, V* y) {
    if constexpr (line == Line::source) {
      y[0] = x[4].minus(aa + bb, x[2]).plus(aa * bb, x[0]);
      mirror(x[4].minus(bb, x[2]), x[3].minus(bb, x[1]), a, y + 1);
      mirror(x[4].minus(aa, x[2]), x[3].minus(aa, x[1]), b, y + 3);
      y[5] = x[5].minus(aa + bb, x[3]).plus(aa * bb, x[1]);
    } else if constexpr (line == Line::weights) {
      y[0] = x[0] * at_0;
      mirror(x[0].plus(aa, x[2]) * at_a, x[1], a * at_a, y + 1);
      mirror(x[0].plus(bb, x[2]) * at_b, x[1], b * at_b, y + 3);
      y[5] = x[2];
    } else if constexpr (line == Line::seed) {
      y[0] = x[0];
      mirror(x[0].plus(aa, x[2]), x[1].plus(aa, x[3]), a, y + 1);
      mirror(x[0].plus(bb, x[2]), x[1].plus(bb, x[3]), b, y + 3);
      y[5] = x[3];
    } else if constexpr (line == Line::result) {
      y[0] = x[0] + ((x[1] + x[2]) + (x[3] + x[4]));
      y[1] = ((x[1] - x[2]) * a).plus(b, x[3] - x[4]);
      y[2] = ((x[1] + x[2]) * aa).plus(bb, x[3] + x[4]);
      y[3] = x[5].plus(aa * a, x[1] - x[2]).plus(bb * b, x[3] - x[4]);
    } else {
      y[0] = (x[0] * at_0).plus(at_a, x[1] + x[2]).plus(at_b, x[3] + x[4]);
      y[1] = ((x[1] - x[2]) * (a * at_a)).plus(b * at_b, x[3] - x[4]);
      y[2] = x[5].plus(aa * at_a, x[1] + x[2]).plus(bb * at_b, x[3] + x[4]);
    }
  }
};

/// `from(i)` and `to(i)` give the address of the channels of a tile's element i.
template <class Method, Line line, int In, int Out, class D, class From, class To>
HWY_INLINE void transform_lanes(D d, Index at, const From& from, const To& to) {
  Lanes<D> half[In][Out];
#pragma GCC unroll 6
  for (int column = 0; column < In; ++column) {
    Lanes<D> x[In];
#pragma GCC unroll 6
    for (int row = 0; row < In; ++row) x[row].raw = hn::LoadU(d, from(row * In + column) + at);
    Method::template apply<line>(x, half[column]);
  }
#pragma GCC unroll 6
  for (int row = 0; row < Out; ++row) {
    Lanes<D> x[In];
    Lanes<D> y[Out];
#pragma GCC unroll 6
    for (int column = 0; column < In; ++column) x[column] = half[column][row];
    Method::template apply<line>(x, y);
#pragma GCC unroll 6
    for (int column = 0; column < Out; ++column)
      hn::StoreU(y[column].raw, d, to(row * Out + column) + at);
  }
}

/// `count` must be at least one vector. The last vector overlaps the one before.
template <class T, class Method, Line line, int In, int Out, class From, class To>
HWY_INLINE void transform(Index count, const From& from, const To& to) {
  const TagOf<T> d;
  constexpr Index lanes = hn::MaxLanes(d);
  for (Index at = 0; at < count; at += lanes)
    transform_lanes<Method, line, In, Out>(d, std::min(at, count - lanes), from, to);
}

template <class T, class Method, Line line, int In>
void spread(const T* const* from, Index count, T* to, Index stride) {
  transform<T, Method, line, In, Method::m + 2>(
      count, [=](int i) { return from[i]; }, [=](int i) { return to + i * stride; });
}

template <class T, class Method, Line line, int Out>
void collect(const T* from, Index stride, Index count, T* const* to) {
  transform<T, Method, line, Method::m + 2, Out>(
      count, [=](int i) { return from + i * stride; }, [=](int i) { return to[i]; });
}

template <class T, class Method>
constexpr WinogradTransforms<T> transforms{Method::m,
                                           spread<T, Method, Line::source, Method::m + 2>,
                                           spread<T, Method, Line::weights, 3>,
                                           spread<T, Method, Line::seed, Method::m>,
                                           collect<T, Method, Line::result, Method::m>,
                                           collect<T, Method, Line::weights_gradient, 3>};

constexpr std::array table{transforms<float, WinogradF2>, transforms<float, WinogradF4<float>>};

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {
template <>
const std::array<WinogradTransforms<float>, 2>& winograd_transforms(Isa isa) {
  return GRADCUT_TABLE_FOR(isa, table);
}
}  // namespace gradcut::backend::cpu
#endif
