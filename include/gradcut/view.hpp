#pragma once

#include <cstddef>
#include <span>

#include "gradcut/dtype.hpp"
#include "gradcut/sizes.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Elements in memory that something else owns: what a kernel reads and writes.
struct View {
  void* data = nullptr;
  DType dtype = f32;
  Sizes sizes;
  Sizes strides;  ///< in elements

  /// The elements. Throws unless the view is contiguous and its dtype is T's.
  template <class T>
  std::span<T> as() const {
    require(dtype_of<T>());
    return {static_cast<T*>(data), static_cast<std::size_t>(sizes.count())};
  }

  bool operator==(const View& other) const = default;

 private:
  void require(DType expected) const;
};

}  // namespace gradcut
#pragma GCC visibility pop
