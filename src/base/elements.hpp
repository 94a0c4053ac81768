// Reading and writing elements of any dtype and strides, one at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gradcut/view.hpp"

namespace gradcut {

/// Reads the element at `offset` from the view's first, as double, int64_t or uint64_t. Conversion
/// from floats to integers truncates, saturates and takes NaN to zero. Conversion between integers
/// wraps.
template <class Wide>
Wide load(const View& view, std::int64_t offset);
template <class Wide>
void store(const View& view, std::int64_t offset, Wide value);

/// Calls `visit` with a zero of the widest C++ type of the dtype's kind.
template <class Visit>
void with_wide_type(DType dtype, const Visit& visit) {
  if (is_float(dtype)) {
    visit(double{});
  } else if (dtype == u64) {
    visit(std::uint64_t{});
  } else {
    visit(std::int64_t{});
  }
}

/// Calls `visit(offsets)` for each position of `sizes` in row-major order, with one offset for each
/// set of strides.
template <std::size_t N, class Visit>
void for_each_position(const Sizes& sizes, const std::array<Sizes, N>& strides,
                       const Visit& visit) {
  std::array<std::int64_t, max_rank> index{};
  std::array<std::int64_t, N> offsets{};
  for (std::int64_t left = sizes.count(); left > 0; --left) {
    visit(offsets);
    for (std::size_t axis = sizes.size(); axis-- > 0;) {
      const bool wraps = ++index[axis] == sizes[axis];
      const std::int64_t moved = wraps ? 1 - sizes[axis] : 1;
      for (std::size_t i = 0; i < N; ++i) offsets[i] += moved * strides[i][axis];
      if (!wraps) break;
      index[axis] = 0;
    }
  }
}

/// The address of the element `offset` elements from the view's first.
inline std::byte* address(const View& view, std::int64_t offset) {
  return static_cast<std::byte*>(view.data) +
         offset * static_cast<std::int64_t>(element_bytes(view.dtype));
}

/// Copies between views of equal sizes that do not overlap, converting the dtype.
void copy_elements(const View& from, const View& to);
void fill_elements(const View& view, double value);

/// The bytes that a view spans.
struct ByteRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool overlaps(const ByteRange& other) const {
    return begin < other.end && other.begin < end && begin != end && other.begin != other.end;
  }
};
ByteRange byte_range(const View& view);

}  // namespace gradcut
