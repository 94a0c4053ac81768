// The GEMM microkernel. A tile of c stays in registers while a's elements are broadcast against
// vectors of b.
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
#include "backend/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm {

// With 32 registers a tile is 6 x 4 vectors (6 x 64 floats on AVX-512); with 16 it is 6 x 2 (6 x 16
// on AVX2). Either leaves room for one row of b and a broadcast, and hides the latency of the FMA.
constexpr int tile_rows = 6;
template <class T>
constexpr int tile_vectors = HWY_ARCH_ARM_A64 || lanes_of<T> * sizeof(T) >= 64 ? 4 : 2;
template <class T>
constexpr Index tile_columns = tile_vectors<T> * lanes_of<T>;

template <class T>
struct Tile {
  Matrix<T> a;
  const T* b;
  Index b_stride;
  T* c;
  Index c_stride;
  Index depth;
  bool accumulate;
};

/// With `Paired`, each lane of a and b holds two bfloat16, and both products are added.
template <bool Paired, class V>
HWY_INLINE V add_product(V a, V b, V sum) {
  if constexpr (!Paired) {
    return hn::MulAdd(a, b, sum);
  } else {
#if HWY_TARGET == HWY_AVX3
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    const TagOf<float> d;
    const hn::RebindToUnsigned<TagOf<float>> words;
    const auto low = [&](V x) HWY_ATTR {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(words, x)));
    };
    const auto high = [&](V x) HWY_ATTR {
      return hn::And(x, hn::BitCast(d, hn::Set(words, 0xFFFF0000)));
    };
    return hn::MulAdd(low(a), low(b), hn::MulAdd(high(a), high(b), sum));
#endif
  }
}

template <class T, bool Paired, int Rows, int Vectors>
void multiply_tile(const Tile<T>& tile) {
  const TagOf<T> d;
  VectorOf<T> sums[Rows][Vectors];
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const T* a = tile.a.data;
  const T* b = tile.b;
  const Index row_stride = tile.a.row_stride;
#pragma GCC unroll 4
  for (Index left = tile.depth; left > 0; --left, a += tile.a.column_stride, b += tile.b_stride) {
    VectorOf<T> row[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) row[v] = hn::LoadU(d, b + v * lanes_of<T>);
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const VectorOf<T> factor = hn::Set(d, a[r * row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] = add_product<Paired>(factor, row[v], sums[r][v]);
    }
  }
  T* const c = tile.c;
  const Index c_stride = tile.c_stride;
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      T* const out = c + r * c_stride + v * lanes_of<T>;
      hn::StoreU(accumulate ? hn::Add(hn::LoadU(d, out), sums[r][v]) : sums[r][v], d, out);
    }
  }
}

template <class T, bool Paired, int... Shapes>
constexpr auto tile_table(std::integer_sequence<int, Shapes...> /*shapes*/) {
  return std::array{
      &multiply_tile<T, Paired, Shapes / tile_vectors<T> + 1, Shapes % tile_vectors<T> + 1>...};
}

template <class T, bool Paired>
HWY_INLINE auto tile_of(Index rows, Index columns) {
  static constexpr auto tiles =
      tile_table<T, Paired>(std::make_integer_sequence<int, tile_rows * tile_vectors<T>>());
  return tiles[(rows - 1) * tile_vectors<T> + (columns - 1) / lanes_of<T>];
}

/// Computes an edge tile, whose width is not a whole number of vectors, through a buffer.
template <class T, bool Paired>
void multiply_edge(Tile<T> tile, Index rows, Index columns, Index columns_before) {
  HWY_ALIGN T padded[lanes_of<T> + tile_rows * tile_columns<T>];
  T* const edge = padded + lanes_of<T>;
  T* const c = std::exchange(tile.c, edge);
  const Index c_stride = std::exchange(tile.c_stride, tile_columns<T>);
  const bool accumulate = std::exchange(tile.accumulate, false);
  tile_of<T, Paired>(rows, columns)(tile);
  const TagOf<T> d;
  if (columns_before + columns < lanes_of<T>) {
    for (Index r = 0; r < rows; ++r) {
      for (Index j = 0; j < columns; ++j) {
        T& out = c[r * c_stride + j];
        out = accumulate ? out + edge[r * tile_columns<T> + j] : edge[r * tile_columns<T> + j];
      }
    }
    return;
  }
  // The last vector of a row overlaps earlier columns, which keep their values.
  const Index whole = columns / lanes_of<T> * lanes_of<T>;
  const auto stays = hn::FirstN(d, whole + lanes_of<T> - columns);
  for (Index r = 0; r < rows; ++r) {
    T* const out = c + r * c_stride;
    const auto sum_at = [&](Index at, VectorOf<T> before) HWY_ATTR {
      const VectorOf<T> product = hn::LoadU(d, edge + r * tile_columns<T> + at);
      return accumulate ? hn::Add(before, product) : product;
    };
    for (Index at = 0; at < whole; at += lanes_of<T>)
      hn::StoreU(sum_at(at, hn::LoadU(d, out + at)), d, out + at);
    const VectorOf<T> before = hn::LoadU(d, out + columns - lanes_of<T>);
    hn::StoreU(hn::IfThenElse(stays, before, sum_at(columns - lanes_of<T>, before)), d,
               out + columns - lanes_of<T>);
  }
}

}  // namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
