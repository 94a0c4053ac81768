// The loops around the GEMM microkernel. For each block of the depth, a narrow panel of b stays in
// L1 while the block of a streams past it from L2.
//
// b is packed into panels, unless it is prepacked, compact or used once. a is read in place, unless
// it is transposed and large, when each step in depth would touch a new cache line. A 16-bit
// operand is always packed, since packing is what widens it. Highway includes this once for each
// target, hence the toggling guard.
#if defined(GRADCUT_SIMD_GEMM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADCUT_SIMD_GEMM_INL
#undef GRADCUT_SIMD_GEMM_INL
#else
#define GRADCUT_SIMD_GEMM_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "backend/cpu/simd/gemm_packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm {

/// Operands that span fewer bytes than this stay in L1 as they are.
constexpr Index compact_bytes = Index{16} << 10;

/// Prefetches the next panel a little at a time, between the tiles of this one. Sizes are in bytes.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const void* first, Index runs, Index run_stride, Index run_length, Index tiles)
      : run_(static_cast<const std::byte*>(first)),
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
  static constexpr Index line = 64;
  const std::byte* run_ = nullptr;
  Index runs_ = 0;
  Index stride_ = 0;
  Index length_ = 0;
  Index share_ = 0;
  Index at_ = 0;
};

template <class T>
bool is_compact(Index depth, Index stride) {
  return depth * std::abs(stride) * Index{sizeof(T)} <= compact_bytes;
}

template <class T>
bool is_narrow(const GemmOperand& operand) {
  return operand.dtype != dtype_of<T>();
}

/// Multiplies all rows of a by one panel of b. Each row advances the pointer into a by `a_step`.
template <class T, bool Paired = false>
HWY_INLINE void multiply_panel(Tile<T> tile, Index rows, Index column, Index columns, Index a_step,
                               bool is_a_packed, Prefetcher ahead) {
  for (Index left = rows; left > 0;) {
    // A tile with few rows is bound by FMA latency, so the last two tiles share the remaining rows.
    const bool shares = !is_a_packed && left > tile_rows && left < 2 * tile_rows;
    const Index height = shares ? (left + 1) / 2 : std::min<Index>(tile_rows, left);
    ahead.advance();
    if (columns % lanes_of<T> == 0) {
      tile_of<T, Paired>(height, columns)(tile);
    } else {
      multiply_edge<T, Paired>(tile, height, columns, column);
    }
    left -= height;
    if (left == 0) break;
    tile.a.data += height * a_step;
    tile.c += height * tile.c_stride;
  }
}

template <class T>
void multiply_run(const GemmBlock<T>& block, Index first, Index depth) {
  constexpr Index width = tile_columns<T>;
  const GemmOperand a = block.a.from(0, first);
  const GemmOperand b = block.b.from(first, 0);
  const Matrix<T> wide_b = b.as<T>();
  const Index panels = (block.columns + width - 1) / width;
  const Index row_tiles = (block.rows + tile_rows - 1) / tile_rows;
  const bool comes_packed = block.panel_stride != 0;
  T* const packed_b = block.scratch;
  T* const packed_a = packed_b + (comes_packed ? 0 : panels * width * depth);

  const bool b_has_rows = b.column_stride == 1 && !comes_packed;
  const bool b_in_place =
      b_has_rows && !is_narrow<T>(b) &&
      (block.rows <= tile_rows || b.row_stride == width || is_compact<T>(depth, b.row_stride));
  const Index whole_panels = b_has_rows && !b_in_place ? block.columns / width : 0;
  if (whole_panels > 0) pack(b, depth, whole_panels * width, packed_b);
  const bool packs_a = is_narrow<T>(a) ||
                       (a.row_stride == 1 && panels > 4 && !is_compact<T>(depth, a.column_stride));
  const Matrix<T> wide_a = packs_a ? pack_a(a, block.rows, depth, packed_a) : a.as<T>();

  for (Index panel = 0; panel < panels; ++panel) {
    const Index column = panel * width;
    const Index columns = std::min(width, block.columns - column);
    const Index later_columns = std::min(width, block.columns - column - columns);
    Tile<T> tile{
        wide_a,
        comes_packed ? wide_b.data + panel * block.panel_stride : packed_b + column * depth,
        width,
        block.c + column,
        block.c_stride,
        depth,
        first > 0 || block.accumulate};
    Prefetcher ahead;
    if (comes_packed) {
      if (block.prefetches) {
        const T* const after = first + depth < block.depth ? wide_b.at(depth, 0) : block.next_b;
        const T* const next = later_columns > 0 ? tile.b + block.panel_stride : after;
        ahead = {next, next != nullptr, 0, depth * width * Index{sizeof(T)}, row_tiles};
      }
    } else if (b_in_place && columns % lanes_of<T> == 0) {
      tile.b = wide_b.at(0, column);
      tile.b_stride = b.row_stride;
    } else if (panel >= whole_panels) {
      // The panel is packed just before use, into memory that the previous panel has left in L1.
      tile.b = packed_b;
      pack(b.from(0, column), depth, columns, packed_b);
      if (block.prefetches && later_columns > 0 && b.row_stride == 1) {
        ahead = {b.from(0, column + columns).data, later_columns, b.column_stride * b.bytes_each(),
                 depth * b.bytes_each(), row_tiles};
      }
    }
    multiply_panel<T>(tile, block.rows, column, columns, packs_a ? depth : a.row_stride,
                      packs_a && a.row_stride == 1, ahead);
  }
}

/// For each row: out = before + a b, over `Depth` rows of b. `before` may be null, or `out`.
template <class T, int Depth>
void add_rows(Matrix<T> a, Matrix<T> b, Index rows, Index columns, const T* before, T* out,
              Index out_stride) {
  const TagOf<T> d;
  for (Index row = 0; row < rows; ++row, out += out_stride) {
    VectorOf<T> factors[Depth];
#pragma GCC unroll 8
    for (int k = 0; k < Depth; ++k) factors[k] = hn::Set(d, *a.at(row, k));
    for (Index j = 0; j < columns; j += lanes_of<T>) {
      VectorOf<T> sum = before == nullptr ? hn::Zero(d) : hn::LoadU(d, before + j);
#pragma GCC unroll 8
      for (int k = 0; k < Depth; ++k)
        sum = hn::MulAdd(factors[k], hn::LoadU(d, b.data + k * b.row_stride + j), sum);
      hn::StoreU(sum, d, out + j);
    }
  }
}

/// With one row or almost no depth, nothing is reused and the product is memory-bound. So b and c
/// are streamed along their rows, not in panels, with the microkernel's order of summation. Returns
/// the number of columns computed.
template <class T>
Index multiply_along_rows(const GemmBlock<T>& block, Index first, Index depth) {
  const Index columns = block.columns / lanes_of<T> * lanes_of<T>;
  const bool adds = first > 0 || block.accumulate;
  const auto from = [&](Index k) {
    return std::pair{block.a.from(0, first + k).template as<T>(),
                     block.b.from(first + k, 0).template as<T>()};
  };
  if (depth <= shallow_depth && !adds) {
    const auto [a, b] = from(0);
    (depth == 1 ? add_rows<T, 1> : add_rows<T, 2>)(a, b, block.rows, columns, nullptr, block.c,
                                                   block.c_stride);
    return columns;
  }
  if (block.rows > 1) return 0;
  T* const sums = adds ? block.scratch : block.c;
  for (Index k = 0; k < depth;) {
    const auto [a, b] = from(k);
    const bool has_eight = depth - k >= 8;
    (has_eight ? add_rows<T, 8> : add_rows<T, 1>)(a, b, 1, columns, k == 0 ? nullptr : sums, sums,
                                                  0);
    k += has_eight ? 8 : 1;
  }
  const TagOf<T> d;
  for (Index j = 0; adds && j < columns; j += lanes_of<T>)
    hn::StoreU(hn::Add(hn::LoadU(d, block.c + j), hn::LoadU(d, sums + j)), d, block.c + j);
  return columns;
}

template <class T>
void multiply(const GemmBlock<T>& block) {
  const bool streams = block.b.column_stride == 1 && block.panel_stride == 0 &&
                       !is_narrow<T>(block.a) && !is_narrow<T>(block.b);
  for (Index first = 0; first < block.depth; first += block.depth_step) {
    const Index depth = std::min(block.depth_step, block.depth - first);
    const Index done = streams ? multiply_along_rows(block, first, depth) : 0;
    if (done == 0) {
      multiply_run(block, first, depth);
    } else if (done < block.columns) {
      GemmBlock<T> rest = block;
      rest.b = block.b.from(0, done);
      rest.c += done;
      rest.columns -= done;
      multiply_run(rest, first, depth);
    }
  }
}

/// Pairs up `count` widened bfloat16 values: those from `kept` on move into the low halves of the
/// first ones, which are zero.
inline void pair_up(float* floats, Index count, Index kept) {
  const TagOf<float> d;
  const hn::RebindToUnsigned<TagOf<float>> words;
  Index i = 0;
  for (; kept + i + lanes_of<float> <= count; i += lanes_of<float>) {
    const auto low = hn::ShiftRight<16>(hn::BitCast(words, load(floats + kept + i)));
    store(hn::Or(load(floats + i), hn::BitCast(d, low)), floats + i);
  }
  for (; kept + i < count; ++i) {
    floats[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(floats[i]) |
                                     std::bit_cast<std::uint32_t>(floats[kept + i]) >> 16);
  }
}

/// Both operands are packed as floats, and then each run's second half is folded into its first.
inline void multiply_bfloat16(const GemmBlock<float>& block) {
  constexpr Index width = tile_columns<float>;
  const Index panels = (block.columns + width - 1) / width;
  for (Index first = 0; first < block.depth; first += block.depth_step) {
    const Index depth = std::min(block.depth_step, block.depth - first);
    const Index pairs = (depth + 1) / 2;
    float* const packed_a = block.scratch + panels * width * depth;
    const Matrix<float> a = pack_a(block.a.from(0, first), block.rows, depth, packed_a);
    const bool has_panels = block.a.row_stride == 1;
    const Index height = has_panels ? tile_rows : 1;
    for (Index row = 0; row < block.rows; row += height)
      pair_up(packed_a + row * depth, depth * height, pairs * height);
    pack(block.b.from(first, 0), depth, block.columns, block.scratch);
    for (Index column = 0; column < block.columns; column += width) {
      float* const panel = block.scratch + column * depth;
      pair_up(panel, depth * width, pairs * width);
      multiply_panel<float, true>(
          {a, panel, width, block.c + column, block.c_stride, pairs, first > 0 || block.accumulate},
          block.rows, column, std::min(width, block.columns - column), depth, has_panels, {});
    }
  }
}

/// Computes a tile of dot products, each with a vector accumulator that is summed at the end. The
/// depth must be at least one vector.
template <class T, int Rows, int Columns>
void dot_tile(const GemmBlock<T>& block, Index row, Index column) {
  const TagOf<T> d;
  VectorOf<T> sums[Rows][Columns];
  const auto for_each = [&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int c = 0; c < Columns; ++c) visit(r, c);
    }
  };
  const T* const a = block.a.template as<T>().at(row, 0);
  const T* const b = block.b.template as<T>().at(0, column);
  const Index a_stride = block.a.row_stride;
  const Index b_stride = block.b.column_stride;
  // The last vector overlaps the one before, so its first lanes are left out.
  const Index last = block.depth - lanes_of<T>;
  const auto repeated = hn::FirstN(d, (lanes_of<T> - block.depth % lanes_of<T>) % lanes_of<T>);
  for_each([&](int r, int c) HWY_ATTR {
    sums[r][c] = hn::IfThenZeroElse(repeated, hn::Mul(hn::LoadU(d, a + r * a_stride + last),
                                                      hn::LoadU(d, b + c * b_stride + last)));
  });
  for (Index k = 0; k < last; k += lanes_of<T>) {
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
constexpr int dot_columns = thin_columns;

template <class T, int... Shapes>
constexpr auto dot_table(std::integer_sequence<int, Shapes...> /*shapes*/) {
  return std::array{&dot_tile<T, Shapes / dot_columns + 1, Shapes % dot_columns + 1>...};
}

template <class T>
void multiply_by_dots(const GemmBlock<T>& block) {
  static constexpr auto dots =
      dot_table<T>(std::make_integer_sequence<int, dot_rows * dot_columns>());
  for (Index column = 0; column < block.columns; column += dot_columns) {
    const Index columns = std::min<Index>(dot_columns, block.columns - column);
    for (Index row = 0; row < block.rows; row += dot_rows) {
      dots[(std::min<Index>(dot_rows, block.rows - row) - 1) * dot_columns + columns - 1](
          block, row, column);
    }
  }
}

template <class T>
void multiply_thin(const GemmBlock<T>& block) {
  if (!is_narrow<T>(block.a) && !is_narrow<T>(block.b)) return multiply_by_dots(block);
  T* const wide_b = block.scratch + std::min(thin_rows, block.rows) * block.depth;
  GemmBlock<T> part = block;
  part.a = {block.scratch, block.depth, 1};
  part.b = {wide_b, 1, block.depth};
  for (Index row = 0; row < block.rows; row += thin_rows) {
    part.rows = std::min(thin_rows, block.rows - row);
    widen_rows(block.a.from(row, 0), part.rows, block.depth, block.scratch);
    for (Index column = 0; column < block.columns; column += thin_columns) {
      part.columns = std::min(thin_columns, block.columns - column);
      part.c = block.c + row * block.c_stride + column;
      widen_rows(block.b.from(0, column).transposed(), part.columns, block.depth, wide_b);
      multiply_by_dots(part);
    }
  }
}

template <class T>
T spin(Index count) {
  const TagOf<T> d;
  constexpr int chains = 12;
  VectorOf<T> sums[chains];
#pragma GCC unroll 12
  for (int i = 0; i < chains; ++i) sums[i] = hn::Set(d, static_cast<T>(count + i));
  for (; count > 0; count -= chains) {
#pragma GCC unroll 12
    for (VectorOf<T>& sum : sums) sum = hn::MulAdd(sum, hn::Set(d, 0.5F), hn::Set(d, 1));
  }
#pragma GCC unroll 12
  for (int i = 1; i < chains; ++i) sums[0] = hn::Add(sums[0], sums[i]);
  return hn::GetLane(sums[0]);
}

template <class T>
constexpr GemmKernels<T> kernels(void (*bfloat16)(const GemmBlock<T>&) = nullptr) {
  return {lanes_of<T>, tile_rows,        tile_columns<T>, multiply<T>,
          pack<T>,     multiply_thin<T>, bfloat16,        spin<T>};
}

}  // namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
