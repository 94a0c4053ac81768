// Interpolation weights, as functions of the distance from the sampled point.
#pragma once

#include "gradcut/ops.hpp"

namespace gradcut::onnx {

inline Value linear_weight(const Value& distance) { return relu(1 - distance); }

/// Keys' cubic, whose slope at 1 is `a`.
inline Value cubic_weight(const Value& d, double a) {
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
               where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0));
}

}  // namespace gradcut::onnx
