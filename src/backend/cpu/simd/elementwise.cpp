#include "backend/cpu/simd/elementwise.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backend/cpu/simd/targets.hpp"
#include "base/elements.hpp"
#include "base/float_format.hpp"
#include "ops/floored.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd/math-inl.hpp"
#include "backend/cpu/simd/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using math::Index;
using math::IntTag;
using math::lanes;
using math::splat;
using math::Tag;
using math::Vector;

template <auto function, std::size_t... Inputs>
HWY_INLINE void map_tile(const LaneCall& call, std::index_sequence<Inputs...> /*inputs*/) {
  constexpr Index width = LaneCall::unrolled * lanes;
  const Index columns = call.columns;
  const Index steps[] = {call.in[Inputs].step * width...};
  for (Index row = 0; row < call.rows; ++row) {
    const float* in[] = {call.in[Inputs].data + row * call.in[Inputs].row_stride...};
    float* out = call.out + row * call.out_stride;
    Index left = columns;
    for (; left >= width; left -= width, out += width) {
      // No store comes between them, so no load has to wait to learn where one goes.
      Vector results[LaneCall::unrolled];
#pragma GCC unroll 4
      for (Index i = 0; i < LaneCall::unrolled; ++i)
        results[i] = function(math::load(in[Inputs] + i * lanes)...);
#pragma GCC unroll 4
      for (Index i = 0; i < LaneCall::unrolled; ++i) math::store(results[i], out + i * lanes);
      ((in[Inputs] += steps[Inputs]), ...);
    }
    for (Index at = 0; at < left; at += lanes)
      math::store(function(math::load(in[Inputs] + at)...), out + at);
  }
}

template <auto function, std::size_t Arity>
void map(const LaneCall& call) {
  map_tile<function>(call, std::make_index_sequence<Arity>());
}

HWY_INLINE Vector truth(hn::Mask<Tag> mask) { return hn::IfThenElseZero(mask, splat(1)); }

HWY_INLINE Vector same(Vector x) { return x; }
HWY_INLINE Vector negate(Vector x) { return hn::Xor(x, splat(-0.0F)); }
HWY_INLINE Vector absolute(Vector x) { return hn::AndNot(splat(-0.0F), x); }
HWY_INLINE Vector relu(Vector x) { return hn::IfThenZeroElse(hn::Le(x, splat(0)), x); }
HWY_INLINE Vector sign(Vector x) {
  return hn::IfThenElse(hn::Gt(absolute(x), splat(0)), hn::CopySign(splat(1), x), x);
}
HWY_INLINE Vector floor(Vector x) { return hn::Floor(x); }
HWY_INLINE Vector ceil(Vector x) { return hn::Ceil(x); }
HWY_INLINE Vector round(Vector x) {
  // From 2^23 on, floats have no fraction, so adding it rounds to even.
  const Vector size = absolute(x);
  const Vector rounded = hn::Sub(hn::Add(size, splat(0x1p23F)), splat(0x1p23F));
  return hn::IfThenElse(hn::Lt(size, splat(0x1p23F)), hn::CopySign(rounded, x), x);
}
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector add(Vector a, Vector b) { return hn::Add(a, b); }
HWY_INLINE Vector subtract(Vector a, Vector b) { return hn::Sub(a, b); }
HWY_INLINE Vector multiply(Vector a, Vector b) { return hn::Mul(a, b); }
HWY_INLINE Vector divide(Vector a, Vector b) { return hn::Div(a, b); }
// These two must be exact, which takes fmod.
HWY_INLINE Vector floor_div(Vector a, Vector b) {
  return math::each_lane(ops::floored_quotient<double>, a, b);
}
HWY_INLINE Vector mod(Vector a, Vector b) {
  return math::each_lane(ops::floored_remainder<double>, a, b);
}
HWY_INLINE Vector equal(Vector a, Vector b) { return truth(hn::Eq(a, b)); }
HWY_INLINE Vector not_equal(Vector a, Vector b) {
  return hn::IfThenZeroElse(hn::Eq(a, b), splat(1));
}
HWY_INLINE Vector less(Vector a, Vector b) { return truth(hn::Lt(a, b)); }
HWY_INLINE Vector less_equal(Vector a, Vector b) { return truth(hn::Le(a, b)); }
HWY_INLINE Vector bit_and(Vector a, Vector b) { return hn::And(a, b); }
HWY_INLINE Vector bit_or(Vector a, Vector b) { return hn::Or(a, b); }
HWY_INLINE Vector bit_xor(Vector a, Vector b) { return hn::Xor(a, b); }
HWY_INLINE Vector where(Vector condition, Vector a, Vector b) {
  return hn::IfThenElse(hn::Eq(condition, splat(0)), b, a);
}

template <auto inner, auto outer>
HWY_INLINE Vector then(Vector a, Vector b, Vector c) {
  return outer(inner(a, b), c);
}
template <auto inner, auto outer>
HWY_INLINE Vector under(Vector a, Vector b, Vector c) {
  return outer(c, inner(a, b));
}
HWY_INLINE Vector relu_of_sum(Vector a, Vector b) { return relu(add(a, b)); }
HWY_INLINE Vector negated_product(Vector a, Vector b) { return negate(multiply(a, b)); }
HWY_INLINE Vector where_less_equal(Vector a, Vector b, Vector c, Vector d) {
  return hn::IfThenElse(hn::Le(a, b), c, d);
}

HWY_INLINE Vector to_bool(Vector x) { return not_equal(x, splat(0)); }

HWY_INLINE Vector to_bf16(Vector x) {
  const hn::RebindToUnsigned<Tag> words;
  const auto bits = hn::BitCast(words, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded =
      hn::And(hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7FFF))), hn::Set(words, 0xFFFF0000));
  const Vector quiet = hn::BitCast(Tag(), hn::Set(words, 0x7FC00000));
  return hn::IfThenElse(hn::IsNaN(x), quiet, hn::BitCast(Tag(), rounded));
}

// Where the processor has no float16 conversion, Highway's stand-in does not round to nearest.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr hn::Rebind<hwy::float16_t, Tag> halves;
HWY_INLINE Vector load_f16(const std::uint16_t* from) {
  return hn::PromoteTo(Tag(), hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
}
HWY_INLINE void store_f16(Vector x, std::uint16_t* to) {
  hn::StoreU(hn::DemoteTo(halves, x), halves, reinterpret_cast<hwy::float16_t*>(to));
}
HWY_INLINE Vector to_f16(Vector x) { return hn::PromoteTo(Tag(), hn::DemoteTo(halves, x)); }
#else
HWY_INLINE Vector load_f16(const std::uint16_t* from) {
  HWY_ALIGN float wide[lanes];
  for (Index i = 0; i < lanes; ++i) wide[i] = static_cast<float>(decode_float(from[i], f16));
  return math::load(wide);
}
HWY_INLINE void store_f16(Vector x, std::uint16_t* to) {
  HWY_ALIGN float wide[lanes];
  math::store(x, wide);
  for (Index i = 0; i < lanes; ++i) to[i] = encode_float(wide[i], f16);
}
HWY_INLINE Vector to_f16(Vector x) {
  std::uint16_t codes[lanes];
  store_f16(x, codes);
  return load_f16(codes);
}
#endif

LaneOp find(std::string_view op) {
  static constexpr std::pair<std::string_view, LaneOp> instructions[] = {
      {"copy", map<same, 1>},
      {"neg", map<negate, 1>},
      {"abs", map<absolute, 1>},
      {"relu", map<relu, 1>},
      {"sign", map<sign, 1>},
      {"floor", map<floor, 1>},
      {"ceil", map<ceil, 1>},
      {"round", map<round, 1>},
      {"exp", map<math::exp, 1>},
      {"log", map<math::log, 1>},
      {"expm1", map<math::expm1, 1>},
      {"log1p", map<math::log1p, 1>},
      {"atan", map<math::atan, 1>},
      {"sqrt", map<sqrt, 1>},
      {"tanh", map<math::tanh, 1>},
      {"sigmoid", map<math::sigmoid, 1>},
      {"sin", map<math::sin, 1>},
      {"cos", map<math::cos, 1>},
      {"erf", map<math::erf, 1>},
      {"gelu", map<math::gelu, 1>},
      {"gelu_slope", map<math::gelu_slope, 1>},
      {"to_bool", map<to_bool, 1>},
      {"to_bf16", map<to_bf16, 1>},
      {"to_f16", map<to_f16, 1>},
      {"add", map<add, 2>},
      {"sub", map<subtract, 2>},
      {"mul", map<multiply, 2>},
      {"div", map<divide, 2>},
      {"floor_div", map<floor_div, 2>},
      {"mod", map<mod, 2>},
      {"pow", map<math::pow, 2>},
      {"maximum", map<math::larger, 2>},
      {"minimum", map<math::smaller, 2>},
      {"equal", map<equal, 2>},
      {"not_equal", map<not_equal, 2>},
      {"less", map<less, 2>},
      {"less_equal", map<less_equal, 2>},
      {"and", map<bit_and, 2>},
      {"or", map<bit_or, 2>},
      {"xor", map<bit_xor, 2>},
      {"where", map<where, 3>},
      {"add then add", map<then<add, add>, 3>},
      {"add under add", map<then<add, add>, 3>},
      {"add then sub", map<then<add, subtract>, 3>},
      {"add under sub", map<under<add, subtract>, 3>},
      {"add then mul", map<then<add, multiply>, 3>},
      {"add under mul", map<then<add, multiply>, 3>},
      {"sub then add", map<then<subtract, add>, 3>},
      {"sub under add", map<then<subtract, add>, 3>},
      {"sub then sub", map<then<subtract, subtract>, 3>},
      {"sub under sub", map<under<subtract, subtract>, 3>},
      {"sub then mul", map<then<subtract, multiply>, 3>},
      {"sub under mul", map<then<subtract, multiply>, 3>},
      {"mul then add", map<then<multiply, add>, 3>},
      {"mul under add", map<then<multiply, add>, 3>},
      {"mul then sub", map<then<multiply, subtract>, 3>},
      {"mul under sub", map<under<multiply, subtract>, 3>},
      {"mul then mul", map<then<multiply, multiply>, 3>},
      {"mul under mul", map<then<multiply, multiply>, 3>},
      {"add then relu", map<relu_of_sum, 2>},
      {"mul then neg", map<negated_product, 2>},
      {"less_equal then where", map<where_less_equal, 4>},
  };
  for (const auto& [name, instruction] : instructions) {
    if (name == op) return instruction;
  }
  return nullptr;
}

HWY_INLINE Vector load_u8(const std::uint8_t* from) {
  const hn::Rebind<std::uint8_t, Tag> bytes;
  return hn::ConvertTo(Tag(), hn::PromoteTo(IntTag(), hn::LoadU(bytes, from)));
}
HWY_INLINE Vector load_bool(const std::uint8_t* from) { return to_bool(load_u8(from)); }
HWY_INLINE Vector load_bf16(const std::uint16_t* from) {
  const hn::Rebind<std::uint16_t, Tag> codes;
  return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::PromoteTo(IntTag(), hn::LoadU(codes, from))));
}
HWY_INLINE void store_bool(Vector x, std::uint8_t* to) {
  const hn::Rebind<std::uint8_t, Tag> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(IntTag(), x)), bytes, to);
}
HWY_INLINE void store_bf16(Vector x, std::uint16_t* to) {
  const hn::Rebind<std::uint16_t, Tag> codes;
  const auto high = hn::ShiftRight<16>(hn::BitCast(hn::RebindToUnsigned<Tag>(), x));
  hn::StoreU(hn::DemoteTo(codes, hn::BitCast(IntTag(), high)), codes, to);
}

template <class T, auto load_vector>
void load_as(const void* elements, Index stride, Index count, float* to) {
  const auto* const from = static_cast<const T*>(elements);
  Index done = 0;
  for (; stride == 1 && done + lanes <= count; done += lanes) {
    math::store(load_vector(from + done), to + done);
  }
  for (; done < count; done += lanes) {
    T gathered[lanes] = {};
    for (Index i = 0; i < lanes && done + i < count; ++i) gathered[i] = from[(done + i) * stride];
    math::store_some(load_vector(gathered), count - done, to + done);
  }
}

template <class T, auto store_vector>
void store_as(const float* from, Index count, void* elements) {
  auto* const to = static_cast<T*>(elements);
  Index done = 0;
  for (; done + lanes <= count; done += lanes) store_vector(math::load(from + done), to + done);
  if (done == count) return;
  T last[lanes];
  store_vector(math::load_some(from + done, count - done, 0), last);
  std::copy_n(last, count - done, to + done);
}

HWY_INLINE void load_floats(const float* from, Index stride, Index count, float* to) {
  Index i = 0;
  for (; stride == 0 && i + lanes <= count; i += lanes) math::store(splat(*from), to + i);
  for (; i < count; ++i) to[i] = from[i * stride];
}

void load_run(DType dtype, const void* from, Index stride, Index count, float* to) {
  switch (dtype) {
    case f32:
      load_floats(static_cast<const float*>(from), stride, count, to);
      break;
    case boolean:
      load_as<std::uint8_t, load_bool>(from, stride, count, to);
      break;
    case u8:
      load_as<std::uint8_t, load_u8>(from, stride, count, to);
      break;
    case bf16:
      load_as<std::uint16_t, load_bf16>(from, stride, count, to);
      break;
    case f16:
      load_as<std::uint16_t, load_f16>(from, stride, count, to);
      break;
    default:
      copy_elements({const_cast<void*>(from), dtype, {count}, {stride}}, {to, f32, {count}, {1}});
  }
}

void load(DType dtype, const Elements& from, Index rows, Index columns, float* to) {
  const auto* const floats = static_cast<const float*>(from.data);
  if (from.row_stride == columns * from.column_stride) {
    load_run(dtype, from.data, from.column_stride, rows * columns, to);
  } else if (dtype == f32 && from.row_stride == 1 && from.column_stride > 1) {
    math::transpose(floats, from.column_stride, rows, columns, to, columns);
  } else if (dtype == f32) {
    for (Index r = 0; r < rows; ++r)
      load_floats(floats + r * from.row_stride, from.column_stride, columns, to + r * columns);
  } else {
    const Index step = from.row_stride * static_cast<Index>(element_bytes(dtype));
    for (Index r = 0; r < rows; ++r) {
      load_run(dtype, static_cast<const std::byte*>(from.data) + r * step, from.column_stride,
               columns, to + r * columns);
    }
  }
}

void store(DType dtype, const float* from, Index count, void* to) {
  if (dtype == boolean) {
    store_as<std::uint8_t, store_bool>(from, count, to);
  } else if (dtype == bf16) {
    store_as<std::uint16_t, store_bf16>(from, count, to);
  } else if (dtype == f16) {
    store_as<std::uint16_t, store_f16>(from, count, to);
  } else {
    std::memmove(to, from, count * sizeof(float));
  }
}

void store_ends(const LaneInput& from, Index rows, Index skipped, float* to, Index stride) {
  const auto stays = hn::FirstN(Tag(), skipped);
  for (Index r = 0; r < rows; ++r, to += stride)
    math::store(hn::IfThenElse(stays, math::load(to), math::load(from.data + r * from.row_stride)),
                to);
}

constexpr LaneKernels table{lanes, find, load, store, store_ends};

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {
const LaneKernels& lane_kernels(Isa isa) { return GRADCUT_TABLE_FOR(isa, table); }
}  // namespace gradcut::backend::cpu
#endif
