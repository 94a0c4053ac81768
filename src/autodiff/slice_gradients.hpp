// The gradient of a value from those of its slices. Slices that do not overlap, such as the parts
// of a split, are concatenated. One by one, each would cost a pass over the whole value.
#pragma once

#include "gradcut/attributes.hpp"
#include "gradcut/value.hpp"

namespace gradcut::autodiff {

struct SliceGradient {
  /// Those of the `slice`.
  Attributes attributes;
  Value seed;
};

Value join_slice_gradients(const Value& whole, const std::vector<SliceGradient>& slices);

}  // namespace gradcut::autodiff
