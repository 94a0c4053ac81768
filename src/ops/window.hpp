// A window that slides over the spatial dims of [batch, channels, spatial dims...].
#pragma once

#include "gradcut/op_def.hpp"
#include "ops/site.hpp"

namespace gradcut::ops {

/// The attributes `stride`, `padding` and `dilation`, each with one entry for every spatial dim.
struct Window {
  explicit Window(const Attributes& attributes);

  /// The number of places that a window of `size` takes along a spatial dim of `length`.
  Dim places(std::size_t dim, const Dim& length, const Dim& size) const;
  /// Throws unless the attributes suit `dims` spatial dims.
  void check(std::size_t dims) const;

  const Ints& stride;
  const Ints& padding;
  const Ints& dilation;
};

/// A list with one entry for each spatial dim of `x`, from one that may have a single entry.
Ints per_spatial_dim(const Site& site, const Value& x, const Ints& given, std::string_view what);

}  // namespace gradcut::ops
