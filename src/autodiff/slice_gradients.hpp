// Builds the gradient of a value from the gradients of its slices. Slices that do not overlap, such
// as the parts of a split, are concatenated. Added one by one, each would cost a pass over the
// whole value.
#pragma once

#include "gradcut/attributes.hpp"
#include "gradcut/value.hpp"

namespace gradcut::autodiff {

struct SliceGradient {
  /// The attributes of the `slice` op.
  Attributes attributes;
  Value seed;
};

Value join_slice_gradients(const Value& whole, const std::vector<SliceGradient>& slices);

}  // namespace gradcut::autodiff
