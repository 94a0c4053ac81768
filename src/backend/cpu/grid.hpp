// The positions that a kernel visits, and how each operand steps through them.
#pragma once

#include <cstdint>
#include <vector>

#include "base/layout.hpp"

namespace gradcut::backend::cpu {

/// The offset of the `index`-th position in row-major order.
inline std::int64_t offset_at(const Sizes& sizes, std::span<const std::int64_t> strides,
                              std::int64_t index) {
  std::int64_t offset = 0;
  for (std::size_t axis = sizes.size(); axis-- > 0 && index > 0; index /= sizes[axis]) {
    offset += index % sizes[axis] * strides[axis];
  }
  return offset;
}

/// A tensor as [outer, length, inner] around one axis.
struct Lines {
  Lines(const Sizes& sizes, std::size_t axis) : length(sizes[axis]) {
    for (std::size_t d = 0; d < sizes.size(); ++d) {
      if (d != axis) (d < axis ? outer : inner) *= sizes[d];
    }
  }

  std::int64_t outer = 1;
  std::int64_t length;
  std::int64_t inner = 1;
};

/// A batch of matrices: some outer dims, then rows and columns.
struct Grid {
  struct Operand {
    std::vector<std::int64_t> outer;
    std::int64_t row_stride = 0;
    std::int64_t column_stride = 0;
    std::int64_t element_bytes = 0;
  };

  /// Merges dims where all strides allow it, and then takes the last as the rows.
  void set_rows(Sizes sizes, std::vector<Sizes> strides) {
    coalesce(sizes, strides);
    operands.resize(strides.size());
    if (sizes.empty()) return;
    const std::size_t last = sizes.size() - 1;
    rows = sizes[last];
    outer = without_axis(sizes, last);
    for (std::size_t i = 0; i < strides.size(); ++i) {
      operands[i].row_stride = strides[i][last];
      operands[i].outer.assign(strides[i].begin(), strides[i].end() - 1);
    }
  }

  std::byte* address(void* first, std::size_t index, std::int64_t matrix, std::int64_t row,
                     std::int64_t column) const {
    const Operand& operand = operands[index];
    const std::int64_t offset = offset_at(outer, operand.outer, matrix) + row * operand.row_stride +
                                column * operand.column_stride;
    return static_cast<std::byte*>(first) + offset * operand.element_bytes;
  }

  Sizes outer;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::vector<Operand> operands;
};

}  // namespace gradcut::backend::cpu
