// A tile of c stays in registers while a's elements are broadcast against vectors of b. For each
// run of the depth, a narrow panel of b stays in L1 while the block of a streams past it from L2.
//
// b is packed into panels unless it is compact or used once. a is read where it lies, unless it is
// transposed and large, when each step in depth would touch a new cache line.
#include "backend/cpu/simd/gemm.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE {
namespace {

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
/// Operands that span fewer bytes than this stay in L1 as they are.
constexpr Index compact_bytes = Index{16} << 10;

struct Tile {
  Matrix a;
  const float* b;
  Index b_stride;
  float* c;
  Index c_stride;
  Index depth;
  bool accumulate;
};

template <int Rows, int Vectors>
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
#pragma GCC unroll 2
  for (Index left = tile.depth; left > 0; --left, a += tile.a.column_stride, b += tile.b_stride) {
    Vector row[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) row[v] = hn::LoadU(d, b + v * lanes);
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const Vector factor = hn::Set(d, a[r * row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(factor, row[v], sums[r][v]);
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

template <int... Shapes>
constexpr auto tile_table(std::integer_sequence<int, Shapes...> /*shapes*/) {
  return std::array{&multiply_tile<Shapes / tile_vectors + 1, Shapes % tile_vectors + 1>...};
}
constexpr auto tiles = tile_table(std::make_integer_sequence<int, tile_rows * tile_vectors>());

/// Runs a tile of any size. One that ends inside a vector goes through a buffer.
HWY_INLINE void run_tile(Tile tile, Index rows, Index columns) {
  const auto multiply = tiles[(rows - 1) * tile_vectors + (columns - 1) / lanes];
  if (columns % lanes == 0) {
    multiply(tile);
    return;
  }
  HWY_ALIGN float edge[tile_rows * tile_columns];
  float* const c = std::exchange(tile.c, edge);
  const Index c_stride = std::exchange(tile.c_stride, tile_columns);
  const bool accumulate = std::exchange(tile.accumulate, false);
  multiply(tile);
  for (Index r = 0; r < rows; ++r) {
    for (Index j = 0; j < columns; ++j) {
      float& out = c[r * c_stride + j];
      out = accumulate ? out + edge[r * tile_columns + j] : edge[r * tile_columns + j];
    }
  }
}

/// Copies a part of b into a panel one element at a time.
void gather_panel(const Matrix& b, Index first_row, Index depth, Index first_column, Index columns,
                  float* panel) {
  for (Index k = first_row; k < depth; ++k) {
    for (Index j = first_column; j < columns; ++j) panel[k * tile_columns + j] = *b.at(k, j);
  }
}

/// Packs one panel of a b whose columns are contiguous, by transposing 4 x 4 squares in each
/// 128-bit block of a vector.
void transpose_panel(const Matrix& b, Index depth, Index columns, float* panel) {
  Index done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<float, 8> d;
  const hn::Repartition<std::uint64_t, decltype(d)> pairs;
  const hn::FixedTag<float, 4> quad;
  constexpr Index width = hn::MaxLanes(d);
  const Index stride = b.column_stride;
  const auto load = [&](const float* from) HWY_ATTR {
#if HWY_MAX_BYTES >= 32
    return hn::Combine(d, hn::LoadU(quad, from + 4 * stride), hn::LoadU(quad, from));
#else
    return hn::LoadU(quad, from);
#endif
  };
  for (; done + width <= columns; done += width) {
    for (Index k = 0; k + 4 <= depth; k += 4) {
      const float* const from = b.at(k, done);
      const auto r0 = load(from);
      const auto r1 = load(from + stride);
      const auto r2 = load(from + 2 * stride);
      const auto r3 = load(from + 3 * stride);
      const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, r0, r1));
      const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, r2, r3));
      const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, r0, r1));
      const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, r2, r3));
      float* const to = panel + k * tile_columns + done;
      hn::Store(hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23)), d, to);
      hn::Store(hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23)), d, to + tile_columns);
      hn::Store(hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23)), d,
                to + 2 * tile_columns);
      hn::Store(hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23)), d,
                to + 3 * tile_columns);
    }
  }
  gather_panel(b, depth / 4 * 4, depth, 0, done, panel);
#endif
  gather_panel(b, 0, depth, done, columns, panel);
}

/// Packs one panel of any b, padded with zeros.
void pack_panel(const Matrix& b, Index depth, Index columns, float* panel) {
  if (columns % lanes != 0) std::fill_n(panel, depth * tile_columns, 0.0F);
  if (b.row_stride == 1 && b.column_stride != 1) {
    transpose_panel(b, depth, columns, panel);
  } else {
    gather_panel(b, 0, depth, 0, columns, panel);
  }
}

/// Packs whole panels of a b whose rows are contiguous. It goes row by row, which the hardware
/// prefetches well.
void pack_rows(const Matrix& b, Index depth, Index panels, float* packed) {
  const Tag d;
  for (Index k = 0; k < depth; ++k) {
    const float* from = b.at(k, 0);
    float* to = packed + k * tile_columns;
    for (Index panel = 0; panel < panels;
         ++panel, from += tile_columns, to += depth * tile_columns) {
#pragma GCC unroll 4
      for (int v = 0; v < tile_vectors; ++v)
        hn::Store(hn::LoadU(d, from + v * lanes), d, to + v * lanes);
    }
  }
}

/// Packs a transposed a into panels of tile_rows.
void pack_columns(const Matrix& a, Index rows, Index depth, float* packed) {
  for (Index k = 0; k < depth; ++k) {
    const float* const from = a.at(0, k);
    float* const to = packed + k * tile_rows;
    Index row = 0;
    for (; row + tile_rows <= rows; row += tile_rows) {
      std::memcpy(to + row * depth, from + row, tile_rows * sizeof(float));
    }
    for (Index r = 0; row + r < rows; ++r) to[row * depth + r] = from[row + r];
  }
}

bool is_compact(Index depth, Index stride) {
  return depth * std::abs(stride) * Index{sizeof(float)} <= compact_bytes;
}

void multiply_run(const GemmBlock& block, Index first, Index depth) {
  const Matrix a{block.a.at(0, first), block.a.row_stride, block.a.column_stride};
  const Matrix b{block.b.at(first, 0), block.b.row_stride, block.b.column_stride};
  const Index panels = (block.columns + tile_columns - 1) / tile_columns;
  float* const packed_b = block.scratch;
  float* const packed_a = packed_b + panels * tile_columns * depth;

  const bool b_has_rows = b.column_stride == 1;
  const bool b_in_place = b_has_rows && (block.rows <= tile_rows || b.row_stride == tile_columns ||
                                         is_compact(depth, b.row_stride));
  const Index whole_panels = b_has_rows && !b_in_place ? block.columns / tile_columns : 0;
  pack_rows(b, depth, whole_panels, packed_b);
  const bool pack_a = a.row_stride == 1 && panels > 1 && !is_compact(depth, a.column_stride);
  if (pack_a) pack_columns(a, block.rows, depth, packed_a);

  for (Index panel = 0; panel < panels; ++panel) {
    const Index column = panel * tile_columns;
    const Index columns = std::min(tile_columns, block.columns - column);
    Tile tile{a,     packed_b + column * depth,    tile_columns, nullptr, block.c_stride,
              depth, first > 0 || block.accumulate};
    if (b_in_place && columns % lanes == 0) {
      tile.b = b.at(0, column);
      tile.b_stride = b.row_stride;
    } else if (panel >= whole_panels) {
      // Packed just before its use, into memory that is still in L1 from the panel before.
      tile.b = packed_b;
      pack_panel({b.at(0, column), b.row_stride, b.column_stride}, depth, columns, packed_b);
    }
    if (pack_a) tile.a = {packed_a, 1, tile_rows};
    for (Index row = 0; row < block.rows; row += tile_rows) {
      tile.a.data = pack_a ? packed_a + row * depth : a.at(row, 0);
      tile.c = block.c + row * block.c_stride + column;
      run_tile(tile, std::min<Index>(tile_rows, block.rows - row), columns);
    }
  }
}

void multiply(const GemmBlock& block) {
  for (Index first = 0; first < block.depth; first += block.depth_step) {
    multiply_run(block, first, std::min(block.depth_step, block.depth - first));
  }
}

constexpr GemmKernels table{lanes, tile_rows, tile_columns, multiply};

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {
const GemmKernels& gemm_kernels(Isa isa) { return GRADCUT_TABLE_FOR(isa, table); }
}  // namespace gradcut::backend::cpu
#endif
