// The check that every indexing kernel makes of an index.
#pragma once

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace gradcut::ops {

/// Reads the index at `offset` in `indices`, checks it against an axis of `table`, and resolves it
/// if it is negative.
inline std::int64_t position_at(const View& indices, std::int64_t offset, const View& table,
                                std::size_t axis) {
  const std::int64_t size = table.sizes[axis];
  std::int64_t index = 0;
  if (indices.dtype == i32) {
    index = static_cast<const std::int32_t*>(indices.data)[offset];
  } else {
    index = indices.dtype == i64 ? static_cast<const std::int64_t*>(indices.data)[offset]
                                 : load<std::int64_t>(indices, offset);
  }
  if (index >= size || index < (indices.dtype == u64 ? 0 : -size)) [[unlikely]] {
    fail("the index {} is out of range for axis {} of {}{}", index, axis, to_string(table.dtype),
         to_string(table.sizes));
  }
  return index < 0 ? index + size : index;
}

}  // namespace gradcut::ops
