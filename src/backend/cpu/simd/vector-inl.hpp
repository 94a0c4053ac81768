// What all microkernels share: vectors of any element type, and loads that widen 16-bit floats.
// Highway includes this once for each target, hence the toggling guard.
#if defined(GRADCUT_SIMD_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADCUT_SIMD_VECTOR_INL
#undef GRADCUT_SIMD_VECTOR_INL
#else
#define GRADCUT_SIMD_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/float_format.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Index = std::int64_t;

template <class T>
using TagOf = hn::ScalableTag<T>;
template <class T>
using VectorOf = hn::Vec<TagOf<T>>;
template <class T>
constexpr Index lanes_of = hn::MaxLanes(TagOf<T>());
template <class T>
constexpr T infinity_of = std::numeric_limits<T>::infinity();

template <class T = float>
HWY_INLINE VectorOf<T> splat(std::type_identity_t<T> value) {
  return hn::Set(TagOf<T>(), value);
}

template <class T>
HWY_INLINE VectorOf<T> load(const T* from) {
  return hn::LoadU(TagOf<T>(), from);
}

template <class T>
HWY_INLINE void store(VectorOf<T> value, T* to) {
  hn::StoreU(value, TagOf<T>(), to);
}

// The masked loads and stores of AVX2 and AVX-512 do not touch the lanes that they leave out.
#undef GRADCUT_HAS_MASKED_MEMORY
#define GRADCUT_HAS_MASKED_MEMORY (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

/// Loads the first `count` lanes, and fills the others with `padding`.
template <class T>
HWY_INLINE VectorOf<T> load_some(const T* from, Index count, std::type_identity_t<T> padding) {
#if GRADCUT_HAS_MASKED_MEMORY
  const auto first = hn::FirstN(TagOf<T>(), std::min(count, lanes_of<T>));
  return hn::IfThenElse(first, hn::MaskedLoad(first, TagOf<T>(), from), splat<T>(padding));
#else
  HWY_ALIGN T buffer[lanes_of<T>];
  for (Index i = 0; i < lanes_of<T>; ++i) buffer[i] = i < count ? from[i] : padding;
  return load(buffer);
#endif
}

template <class T>
HWY_INLINE void store_some(VectorOf<T> value, Index count, T* to) {
#if GRADCUT_HAS_MASKED_MEMORY
  hn::BlendedStore(value, hn::FirstN(TagOf<T>(), std::min(count, lanes_of<T>)), TagOf<T>(), to);
#else
  HWY_ALIGN T buffer[lanes_of<T>];
  store(value, buffer);
  for (Index i = 0; i < lanes_of<T> && i < count; ++i) to[i] = buffer[i];
#endif
}

// Unlike Highway's Max and Min, these two give NaN if either operand is NaN.
template <class V>
HWY_INLINE V larger(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
template <class V>
HWY_INLINE V smaller(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

/// Applies a scalar function, in double, to each lane.
template <class V>
HWY_INLINE V each_lane(double (*function)(double, double), V a, V b) {
  using T = hn::TFromV<V>;
  HWY_ALIGN T first[lanes_of<T>];
  HWY_ALIGN T second[lanes_of<T>];
  store(a, first);
  store(b, second);
  for (Index i = 0; i < lanes_of<T>; ++i) first[i] = static_cast<T>(function(first[i], second[i]));
  return load(first);
}

struct StoredBf16 {
  std::uint16_t bits;
};
struct StoredF16 {
  std::uint16_t bits;
};

template <class T>
HWY_INLINE T widen(T number) {
  return number;
}
HWY_INLINE float widen(StoredBf16 number) {
  return __builtin_bit_cast(float, std::uint32_t{number.bits} << 16);
}

// Without instructions for float16, Highway's emulation does not round to nearest, so ours is used.
#undef GRADCUT_HAS_F16_INSTRUCTIONS
#define GRADCUT_HAS_F16_INSTRUCTIONS (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

#if GRADCUT_HAS_F16_INSTRUCTIONS
template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const StoredF16* from) {
  const hn::Rebind<hwy::float16_t, D> halves;
  return hn::PromoteTo(d, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
}
HWY_INLINE float widen(StoredF16 number) {
  const StoredF16 four[4] = {number};
  return hn::GetLane(load_widened(hn::FixedTag<float, 4>(), four));
}
#else
HWY_INLINE float widen(StoredF16 number) {
  return static_cast<float>(decode_float(number.bits, f16));
}
template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const StoredF16* from) {
  HWY_ALIGN float wide[hn::MaxLanes(d)];
  for (std::size_t i = 0; i < hn::MaxLanes(d); ++i) wide[i] = widen(from[i]);
  return hn::Load(d, wide);
}
#endif

template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const StoredBf16* from) {
  const hn::Rebind<std::uint16_t, D> codes;
  const auto narrow = hn::LoadU(codes, reinterpret_cast<const std::uint16_t*>(from));
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToSigned<D>(), narrow)));
}

template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const std::uint8_t* from) {
  return hn::ConvertTo(
      d, hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<std::uint8_t, D>(), from)));
}

template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const hn::TFromD<D>* from) {
  return hn::LoadU(d, from);
}

}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
