// The loops that feed the tiles. For each run of the depth, a narrow panel of b stays in L1 while
// the block of a streams past it from L2.
//
// b is packed into panels, unless it comes so, is compact or is used once. a is read where it lies,
// unless it is transposed and large, when each step in depth would touch a new cache line.
#include "backend/cpu/simd/gemm.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd/gemm_packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE {
namespace {

using namespace gemm;

/// Operands that span fewer bytes than this stay in L1 as they are.
constexpr Index compact_bytes = Index{16} << 10;

/// Asks for the memory of the next panel a little at a time, between the tiles of this one.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const float* first, Index runs, Index run_stride, Index run_length, Index tiles)
      : run_(first),
        runs_(runs),
        stride_(run_stride),
        length_(run_length),
        share_(std::min<Index>((runs * (run_length + line - 1) / line + tiles - 1) / tiles, 32)) {}

  HWY_INLINE void advance() {
    for (Index left = share_; left > 0 && runs_ > 0; --left) {
      __builtin_prefetch(run_ + at_, 0, 2);
      at_ += line;
      if (at_ < length_) continue;
      at_ = 0;
      if (--runs_ > 0) run_ += stride_;
    }
  }

 private:
  static constexpr Index line = 16;
  const float* run_ = nullptr;
  Index runs_ = 0;
  Index stride_ = 0;
  Index length_ = 0;
  Index share_ = 0;
  Index at_ = 0;
};

bool is_compact(Index depth, Index stride) {
  return depth * std::abs(stride) * Index{sizeof(float)} <= compact_bytes;
}

/// One panel of b against all rows of a, whose tiles lie `a_step` apart for each row.
template <bool Paired = false>
HWY_INLINE void multiply_panel(Tile tile, Index rows, Index column, Index columns, Index a_step,
                               bool is_a_packed, Lookahead ahead) {
  for (Index left = rows; left > 0;) {
    // A tile of few rows would wait for its own sums, so the last two share what is left.
    const bool shares = !is_a_packed && left > tile_rows && left < 2 * tile_rows;
    const Index height = shares ? (left + 1) / 2 : std::min<Index>(tile_rows, left);
    ahead.advance();
    if (columns % lanes == 0) {
      tile_of<Paired>(height, columns)(tile);
    } else {
      multiply_edge<Paired>(tile, height, columns, column);
    }
    left -= height;
    if (left == 0) break;
    tile.a.data += height * a_step;
    tile.c += height * tile.c_stride;
  }
}

void multiply_run(const GemmBlock& block, Index first, Index depth) {
  const Matrix a{block.a.at(0, first), block.a.row_stride, block.a.column_stride};
  const Matrix b{block.b.at(first, 0), block.b.row_stride, block.b.column_stride};
  const Index panels = (block.columns + tile_columns - 1) / tile_columns;
  const Index row_tiles = (block.rows + tile_rows - 1) / tile_rows;
  const bool comes_packed = block.panel_stride != 0;
  float* const packed_b = block.scratch;
  float* const packed_a = packed_b + (comes_packed ? 0 : panels * tile_columns * depth);

  const bool b_has_rows = b.column_stride == 1 && !comes_packed;
  const bool b_in_place = b_has_rows && (block.rows <= tile_rows || b.row_stride == tile_columns ||
                                         is_compact(depth, b.row_stride));
  const Index whole_panels = b_has_rows && !b_in_place ? block.columns / tile_columns : 0;
  pack_rows(b, depth, whole_panels, packed_b);
  const bool pack_a = a.row_stride == 1 && panels > 4 && !is_compact(depth, a.column_stride);
  if (pack_a) pack_columns(a, block.rows, depth, packed_a);

  for (Index panel = 0; panel < panels; ++panel) {
    const Index column = panel * tile_columns;
    const Index columns = std::min(tile_columns, block.columns - column);
    const Index later_columns = std::min(tile_columns, block.columns - column - columns);
    Tile tile{pack_a ? Matrix{packed_a, 1, tile_rows} : a,
              comes_packed ? b.data + panel * block.panel_stride : packed_b + column * depth,
              tile_columns,
              block.c + column,
              block.c_stride,
              depth,
              first > 0 || block.accumulate};
    Lookahead ahead;
    if (comes_packed) {
      if (block.looks_ahead) {
        ahead = {later_columns > 0             ? tile.b + block.panel_stride
                 : first + depth < block.depth ? b.at(depth, 0)
                                               : block.next_b,
                 later_columns > 0 || first + depth < block.depth || block.next_b != nullptr, 0,
                 depth * tile_columns, row_tiles};
      }
    } else if (b_in_place && columns % lanes == 0) {
      tile.b = b.at(0, column);
      tile.b_stride = b.row_stride;
    } else if (panel >= whole_panels) {
      // Packed just before its use, into memory that is still in L1 from the panel before.
      tile.b = packed_b;
      pack_panel({b.at(0, column), b.row_stride, b.column_stride}, depth, columns, packed_b);
      if (block.looks_ahead && later_columns > 0 && b.row_stride == 1)
        ahead = {b.at(0, column + columns), later_columns, b.column_stride, depth, row_tiles};
    }
    multiply_panel(tile, block.rows, column, columns, pack_a ? depth : a.row_stride, pack_a, ahead);
  }
}

/// For each row: out = before + a b, over `Depth` rows of b. `before` may be null, or `out`.
template <int Depth>
void add_rows(Matrix a, Matrix b, Index rows, Index columns, const float* before, float* out,
              Index out_stride) {
  const Tag d;
  for (Index row = 0; row < rows; ++row, out += out_stride) {
    Vector factors[Depth];
#pragma GCC unroll 8
    for (int k = 0; k < Depth; ++k) factors[k] = hn::Set(d, *a.at(row, k));
    for (Index j = 0; j < columns; j += lanes) {
      Vector sum = before == nullptr ? hn::Zero(d) : hn::LoadU(d, before + j);
#pragma GCC unroll 8
      for (int k = 0; k < Depth; ++k)
        sum = hn::MulAdd(factors[k], hn::LoadU(d, b.data + k * b.row_stride + j), sum);
      hn::StoreU(sum, d, out + j);
    }
  }
}

/// With one row, or next to no depth, nothing is used twice and memory sets the pace. So b and c
/// are gone through along their rows, not in panels. The sums are taken in the tiles' order.
/// Returns the columns that it has done.
Index multiply_along_rows(const GemmBlock& block, Index first, Index depth) {
  const Index columns = block.columns / lanes * lanes;
  const bool adds = first > 0 || block.accumulate;
  const auto from = [&](Index k) {
    return std::pair{Matrix{block.a.at(0, first + k), block.a.row_stride, block.a.column_stride},
                     Matrix{block.b.at(first + k, 0), block.b.row_stride, 1}};
  };
  if (depth <= shallow_depth && !adds) {
    const auto [a, b] = from(0);
    (depth == 1 ? add_rows<1> : add_rows<2>)(a, b, block.rows, columns, nullptr, block.c,
                                             block.c_stride);
    return columns;
  }
  if (block.rows > 1) return 0;
  float* const sums = adds ? block.scratch : block.c;
  for (Index k = 0; k < depth;) {
    const auto [a, b] = from(k);
    const bool has_eight = depth - k >= 8;
    (has_eight ? add_rows<8> : add_rows<1>)(a, b, 1, columns, k == 0 ? nullptr : sums, sums, 0);
    k += has_eight ? 8 : 1;
  }
  const Tag d;
  for (Index j = 0; adds && j < columns; j += lanes)
    hn::StoreU(hn::Add(hn::LoadU(d, block.c + j), hn::LoadU(d, sums + j)), d, block.c + j);
  return columns;
}

void multiply(const GemmBlock& block) {
  const bool b_has_rows = block.b.column_stride == 1 && block.panel_stride == 0;
  for (Index first = 0; first < block.depth; first += block.depth_step) {
    const Index depth = std::min(block.depth_step, block.depth - first);
    const Index done = b_has_rows ? multiply_along_rows(block, first, depth) : 0;
    if (done == 0) {
      multiply_run(block, first, depth);
    } else if (done < block.columns) {
      GemmBlock rest = block;
      rest.b.data += done;
      rest.c += done;
      rest.columns -= done;
      multiply_run(rest, first, depth);
    }
  }
}

/// Both operands are packed as floats, and then each run's second half is folded into its first.
void multiply_bfloat16(const GemmBlock& block) {
  const Index panels = (block.columns + tile_columns - 1) / tile_columns;
  for (Index first = 0; first < block.depth; first += block.depth_step) {
    const Index depth = std::min(block.depth_step, block.depth - first);
    const Index pairs = (depth + 1) / 2;
    const Matrix a{block.a.at(0, first), block.a.row_stride, block.a.column_stride};
    float* const packed_a = block.scratch + panels * tile_columns * depth;
    const bool is_turned = a.row_stride == 1;
    if (is_turned) pack_columns(a, block.rows, depth, packed_a);
    const Index height = is_turned ? tile_rows : 1;
    for (Index row = 0; row < block.rows; row += height) {
      float* const own = packed_a + row * depth;
      if (!is_turned && a.column_stride == 1) std::copy_n(a.at(row, 0), depth, own);
      for (Index k = 0; !is_turned && a.column_stride != 1 && k < depth; ++k)
        own[k] = *a.at(row, k);
      pair_up(own, depth * height, pairs * height);
    }
    pack({block.b.at(first, 0), block.b.row_stride, block.b.column_stride}, depth, block.columns,
         block.scratch);
    for (Index column = 0; column < block.columns; column += tile_columns) {
      float* const panel = block.scratch + column * depth;
      pair_up(panel, depth * tile_columns, pairs * tile_columns);
      multiply_panel<true>({{packed_a, is_turned ? 1 : depth, height},
                            panel,
                            tile_columns,
                            block.c + column,
                            block.c_stride,
                            pairs,
                            first > 0 || block.accumulate},
                           block.rows, column, std::min(tile_columns, block.columns - column),
                           depth, is_turned, {});
    }
  }
}

/// A vector of sums for each element, which meet only at the end. The depth is a vector at least.
template <int Rows, int Columns>
void dot_tile(const GemmBlock& block, Index row, Index column) {
  const Tag d;
  Vector sums[Rows][Columns];
  const auto for_each = [&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int c = 0; c < Columns; ++c) visit(r, c);
    }
  };
  const float* const a = block.a.at(row, 0);
  const float* const b = block.b.at(0, column);
  const Index a_stride = block.a.row_stride;
  const Index b_stride = block.b.column_stride;
  // The last vector overlaps the one before, so its first lanes are left out.
  const Index last = block.depth - lanes;
  const auto repeated = hn::FirstN(d, (lanes - block.depth % lanes) % lanes);
  for_each([&](int r, int c) HWY_ATTR {
    sums[r][c] = hn::IfThenZeroElse(repeated, hn::Mul(hn::LoadU(d, a + r * a_stride + last),
                                                      hn::LoadU(d, b + c * b_stride + last)));
  });
  for (Index k = 0; k < last; k += lanes) {
    for_each([&](int r, int c) HWY_ATTR {
      sums[r][c] = hn::MulAdd(hn::LoadU(d, a + r * a_stride + k),
                              hn::LoadU(d, b + c * b_stride + k), sums[r][c]);
    });
  }
  for_each([&](int r, int c) HWY_ATTR {
    block.c[(row + r) * block.c_stride + column + c] = hn::GetLane(hn::SumOfLanes(d, sums[r][c]));
  });
}

constexpr int dot_rows = 4;
constexpr int dot_columns = 3;

template <int... Shapes>
constexpr auto dot_table(std::integer_sequence<int, Shapes...> /*shapes*/) {
  return std::array{&dot_tile<Shapes / dot_columns + 1, Shapes % dot_columns + 1>...};
}

void multiply_thin(const GemmBlock& block) {
  static constexpr auto dots = dot_table(std::make_integer_sequence<int, dot_rows * dot_columns>());
  for (Index column = 0; column < block.columns; column += dot_columns) {
    const Index columns = std::min<Index>(dot_columns, block.columns - column);
    for (Index row = 0; row < block.rows; row += dot_rows) {
      dots[(std::min<Index>(dot_rows, block.rows - row) - 1) * dot_columns + columns - 1](
          block, row, column);
    }
  }
}

float spin(Index count) {
  const Tag d;
  constexpr int chains = 12;
  Vector sums[chains];
#pragma GCC unroll 12
  for (int i = 0; i < chains; ++i) sums[i] = hn::Set(d, static_cast<float>(count + i));
  for (; count > 0; count -= chains) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = hn::MulAdd(sum, hn::Set(d, 0.5F), hn::Set(d, 1));
  }
#pragma GCC unroll 12
  for (int i = 1; i < chains; ++i) sums[0] = hn::Add(sums[0], sums[i]);
  return hn::GetLane(sums[0]);
}

constexpr GemmKernels table{lanes, tile_rows,     tile_columns,      multiply,
                            pack,  multiply_thin, multiply_bfloat16, spin};

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {
const GemmKernels& gemm_kernels(Isa isa) { return GRADCUT_TABLE_FOR(isa, table); }
}  // namespace gradcut::backend::cpu
#endif
