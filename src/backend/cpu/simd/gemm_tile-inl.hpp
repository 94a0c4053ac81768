// A tile of c stays in registers while a's elements are broadcast against vectors of b.
// Highway includes this once for each target, hence the toggling guard.
#if defined(GRADCUT_SIMD_GEMM_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADCUT_SIMD_GEMM_TILE_INL
#undef GRADCUT_SIMD_GEMM_TILE_INL
#else
#define GRADCUT_SIMD_GEMM_TILE_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <utility>

#include "backend/cpu/simd/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
using Index = std::int64_t;

constexpr Index lanes = hn::MaxLanes(Tag());
// With 32 registers a tile is 6 x 4 vectors (6 x 64 on AVX-512); with 16 it is 6 x 2 (6 x 16 on
// AVX2). Either leaves room for one row of b and a broadcast, and hides the latency of the FMA.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_ARCH_ARM_A64 || lanes >= 16 ? 4 : 2;
constexpr Index tile_columns = tile_vectors * lanes;

struct Tile {
  Matrix a;
  const float* b;
  Index b_stride;
  float* c;
  Index c_stride;
  Index depth;
  bool accumulate;
};

/// With `Paired`, each lane of a and b holds two bfloat16, and both products are added.
template <bool Paired>
HWY_INLINE Vector add_product(Vector a, Vector b, Vector sum) {
  if constexpr (!Paired) return hn::MulAdd(a, b, sum);
#if HWY_TARGET == HWY_AVX3
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  const hn::RebindToUnsigned<Tag> words;
  const auto low = [&](Vector x) HWY_ATTR {
    return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::BitCast(words, x)));
  };
  const auto high = [&](Vector x) HWY_ATTR {
    return hn::And(x, hn::BitCast(Tag(), hn::Set(words, 0xFFFF0000)));
  };
  return hn::MulAdd(low(a), low(b), hn::MulAdd(high(a), high(b), sum));
#endif
}

template <bool Paired, int Rows, int Vectors>
void multiply_tile(const Tile& tile) {
  const Tag d;
  Vector sums[Rows][Vectors];
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const float* a = tile.a.data;
  const float* b = tile.b;
  const Index row_stride = tile.a.row_stride;
#pragma GCC unroll 4
  for (Index left = tile.depth; left > 0; --left, a += tile.a.column_stride, b += tile.b_stride) {
    Vector row[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) row[v] = hn::LoadU(d, b + v * lanes);
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const Vector factor = hn::Set(d, a[r * row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] = add_product<Paired>(factor, row[v], sums[r][v]);
    }
  }
  float* const c = tile.c;
  const Index c_stride = tile.c_stride;
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      float* const out = c + r * c_stride + v * lanes;
      hn::StoreU(accumulate ? hn::Add(hn::LoadU(d, out), sums[r][v]) : sums[r][v], d, out);
    }
  }
}

template <bool Paired, int... Shapes>
constexpr auto tile_table(std::integer_sequence<int, Shapes...> /*shapes*/) {
  return std::array{
      &multiply_tile<Paired, Shapes / tile_vectors + 1, Shapes % tile_vectors + 1>...};
}

template <bool Paired>
HWY_INLINE auto tile_of(Index rows, Index columns) {
  static constexpr auto tiles =
      tile_table<Paired>(std::make_integer_sequence<int, tile_rows * tile_vectors>());
  return tiles[(rows - 1) * tile_vectors + (columns - 1) / lanes];
}

/// A tile that ends inside a vector goes through a buffer.
template <bool Paired>
void multiply_edge(Tile tile, Index rows, Index columns, Index columns_before) {
  HWY_ALIGN float padded[lanes + tile_rows * tile_columns];
  float* const edge = padded + lanes;
  float* const c = std::exchange(tile.c, edge);
  const Index c_stride = std::exchange(tile.c_stride, tile_columns);
  const bool accumulate = std::exchange(tile.accumulate, false);
  tile_of<Paired>(rows, columns)(tile);
  const Tag d;
  if (columns_before + columns < lanes) {
    for (Index r = 0; r < rows; ++r) {
      for (Index j = 0; j < columns; ++j) {
        float& out = c[r * c_stride + j];
        out = accumulate ? out + edge[r * tile_columns + j] : edge[r * tile_columns + j];
      }
    }
    return;
  }
  // The last vector of a row overlaps what comes before it, which keeps its value.
  const Index whole = columns / lanes * lanes;
  const auto stays = hn::FirstN(d, whole + lanes - columns);
  for (Index r = 0; r < rows; ++r) {
    float* const out = c + r * c_stride;
    const auto sum_at = [&](Index at, Vector before) HWY_ATTR {
      const Vector product = hn::LoadU(d, edge + r * tile_columns + at);
      return accumulate ? hn::Add(before, product) : product;
    };
    for (Index at = 0; at < whole; at += lanes)
      hn::StoreU(sum_at(at, hn::LoadU(d, out + at)), d, out + at);
    const Vector before = hn::LoadU(d, out + columns - lanes);
    hn::StoreU(hn::IfThenElse(stays, before, sum_at(columns - lanes, before)), d,
               out + columns - lanes);
  }
}

}  // namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
