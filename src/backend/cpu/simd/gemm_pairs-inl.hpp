// Packs bfloat16 operands for the instruction that multiplies a pair in each lane. Two neighbours
// along the depth share a float's 32 bits, so an operand whose depth is contiguous is already a
// float matrix of half the depth. An odd depth ends with a zero.
// Highway includes this once for each target, hence the toggling guard.
#if defined(GRADCUT_SIMD_GEMM_PAIRS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADCUT_SIMD_GEMM_PAIRS_INL
#undef GRADCUT_SIMD_GEMM_PAIRS_INL
#else
#define GRADCUT_SIMD_GEMM_PAIRS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cpu/simd/gemm_packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm {

/// Whether an operand with the depth along its rows can be read as floats.
inline bool lies_in_pairs(const GemmOperand& operand, Index depth) {
  return operand.column_stride == 1 && operand.row_stride % 2 == 0 && depth % 2 == 0 &&
         reinterpret_cast<std::uintptr_t>(operand.data) % sizeof(float) == 0;
}

inline Matrix<float> as_pairs(const GemmOperand& operand) {
  return {static_cast<const float*>(operand.data), operand.row_stride / 2, 1};
}

/// Pairs rows `k` and `k + 1` of a matrix, for `count` columns from `column` on.
template <class D>
HWY_INLINE void pair_rows(D d, const Matrix<StoredBf16>& from, Index k, Index depth, Index column,
                          Index count, float* to) {
  constexpr Index lanes = hn::MaxLanes(d);
  const StoredBf16* const low = from.at(k, column);
  if (k + 1 < depth && from.column_stride == 1 && count >= lanes) {
    const hn::RebindToUnsigned<D> words;
    for (Index next = 0; next < count; next += lanes) {
      const Index at = std::min(next, count - lanes);
      const auto first = hn::ShiftRight<16>(hn::BitCast(words, load_widened(d, low + at)));
      hn::StoreU(hn::Or(hn::BitCast(d, first), load_widened(d, low + from.row_stride + at)), d,
                 to + at);
    }
    return;
  }
  for (Index j = 0; j < count; ++j) {
    const StoredBf16* const own = low + j * from.column_stride;
    const std::uint32_t high = k + 1 < depth ? own[from.row_stride].bits : 0;
    to[j] = std::bit_cast<float>(high << 16 | own->bits);
  }
}

/// Packs b into consecutive panels, each with a row for each pair of its depth.
inline void pack_pairs(const GemmOperand& b, Index depth, Index columns, float* panels) {
  constexpr Index width = tile_columns<float>;
  const Index pairs = (depth + 1) / 2;
  if (lies_in_pairs(b.transposed(), depth))
    return pack<float>(GemmOperand(as_pairs(b.transposed())).transposed(), pairs, columns, panels);
  for (Index first = 0; first < pairs; first += pack_depth) {
    for (Index column = 0; column < columns; column += width) {
      const Index count = std::min(width, columns - column);
      for (Index pair = first; pair < std::min(first + pack_depth, pairs); ++pair) {
        float* const to = panels + column * pairs + pair * width;
        if (count < width) std::fill_n(to, width, 0.0F);
        pair_rows(TagOf<float>(), b.as<StoredBf16>(), 2 * pair, depth, column, count, to);
      }
    }
  }
}

/// Packs a block of a as `pack_a` does, in pairs.
inline Matrix<float> pack_a_in_pairs(const GemmOperand& a, Index rows, Index depth, float* packed) {
  const Index pairs = (depth + 1) / 2;
  const Matrix<StoredBf16> by_depth = a.transposed().as<StoredBf16>();
  const hn::CappedTag<float, 4> d;
  if (a.row_stride == 1) {
    for (Index pair = 0; pair < pairs; ++pair) {
      for (Index row = 0; row < rows; row += tile_rows) {
        pair_rows(d, by_depth, 2 * pair, depth, row, std::min<Index>(tile_rows, rows - row),
                  packed + row * pairs + pair * tile_rows);
      }
    }
    return {packed, 1, tile_rows};
  }
  for (Index row = 0; row < rows; ++row) {
    float* const to = packed + row * pairs;
    const Index copied = a.column_stride == 1 ? depth / 2 : 0;
    std::memcpy(to, by_depth.at(0, row), copied * sizeof(float));
    for (Index pair = copied; pair < pairs; ++pair)
      pair_rows(d, by_depth, 2 * pair, depth, row, 1, to + pair);
  }
  return {packed, pairs, 1};
}

}  // namespace gradcut::backend::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
