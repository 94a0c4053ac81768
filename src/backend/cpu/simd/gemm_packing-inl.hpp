// Laying the operands of a product out in the order that its tiles read them.
// Highway includes this once for each target, hence the toggling guard.
#if defined(GRADCUT_SIMD_GEMM_PACKING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADCUT_SIMD_GEMM_PACKING_INL
#undef GRADCUT_SIMD_GEMM_PACKING_INL
#else
#define GRADCUT_SIMD_GEMM_PACKING_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cpu/simd/gemm_tile-inl.hpp"
#include "backend/cpu/simd/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm {

/// The steps in depth that packing reads at once.
constexpr Index together = 8;

/// Packs one panel of any b, padded with zeros.
inline void pack_panel(const Matrix& b, Index depth, Index columns, float* panel) {
  if (columns % lanes != 0) {
    for (Index k = 0; k < depth; ++k)
      hn::Store(hn::Zero(Tag()), Tag(), panel + k * tile_columns + columns / lanes * lanes);
  }
  if (b.row_stride == 1 && b.column_stride != 1) {
    math::transpose(b.data, b.column_stride, depth, columns, panel, tile_columns);
    return;
  }
  for (Index k = 0; k < depth; ++k) {
    for (Index j = 0; j < columns; ++j) panel[k * tile_columns + j] = *b.at(k, j);
  }
}

/// Packs whole panels of a b whose rows are contiguous. It reads a few rows at a time from end to
/// end, which the hardware prefetches well, and writes each panel some cache lines in a row.
inline void pack_rows(const Matrix& b, Index depth, Index panels, float* packed) {
  const Tag d;
  for (Index first = 0; first < depth && panels > 0; first += together) {
    const Index rows = std::min(together, depth - first);
    for (Index panel = 0; panel < panels; ++panel) {
      const float* from = b.at(first, panel * tile_columns);
      float* to = packed + (panel * depth + first) * tile_columns;
      for (Index k = 0; k < rows; ++k, from += b.row_stride, to += tile_columns) {
#pragma GCC unroll 4
        for (int v = 0; v < tile_vectors; ++v)
          hn::Store(hn::LoadU(d, from + v * lanes), d, to + v * lanes);
      }
    }
  }
}

inline void pack(const Matrix& b, Index depth, Index columns, float* panels) {
  const Index whole = b.column_stride == 1 ? columns / tile_columns : 0;
  pack_rows(b, depth, whole, panels);
  for (Index column = whole * tile_columns; column < columns; column += tile_columns) {
    pack_panel({b.at(0, column), b.row_stride, b.column_stride}, depth,
               std::min(tile_columns, columns - column), panels + column * depth);
  }
}

/// Packs a transposed a into panels of tile_rows, in the same way.
inline void pack_columns(const Matrix& a, Index rows, Index depth, float* packed) {
  const Index stride = a.column_stride;
  for (Index first = 0; first < depth; first += together) {
    const Index count = std::min(together, depth - first);
    for (Index row = 0; row < rows; row += tile_rows) {
      const float* from = a.at(row, first);
      float* to = packed + row * depth + first * tile_rows;
      if (row + tile_rows <= rows && count == together) {
#pragma GCC unroll 8
        for (Index k = 0; k < together; ++k)
          std::memcpy(to + k * tile_rows, from + k * stride, tile_rows * sizeof(float));
        continue;
      }
      for (Index k = 0; k < count; ++k, from += stride, to += tile_rows) {
        for (Index r = 0; r < tile_rows && row + r < rows; ++r) to[r] = from[r];
      }
    }
  }
}

/// Of `count` floats, those from `kept` on go into the low halves of the first, which are zeros.
inline void pair_up(float* floats, Index count, Index kept) {
  const hn::RebindToUnsigned<Tag> words;
  Index i = 0;
  for (; kept + i + lanes <= count; i += lanes) {
    const auto low = hn::ShiftRight<16>(hn::BitCast(words, hn::LoadU(Tag(), floats + kept + i)));
    hn::StoreU(hn::Or(hn::LoadU(Tag(), floats + i), hn::BitCast(Tag(), low)), Tag(), floats + i);
  }
  for (; kept + i < count; ++i) {
    floats[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(floats[i]) |
                                     std::bit_cast<std::uint32_t>(floats[kept + i]) >> 16);
  }
}

}  // namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
