// The attributes that `slice` and `slice_update` share: `axis`, `range` (start and stop) and
// `step`.
#pragma once

#include "base/layout.hpp"
#include "gradcut/op_def.hpp"

namespace gradcut::ops {

/// The shape of the slice of the first operand.
Shape slice_shape(const OpSignature& in);
Layout slice_layout(const Layout& layout, const Attributes& attributes);

}  // namespace gradcut::ops
