#pragma once

#include "gradcut/value.hpp"

namespace gradcut::onnx {

/// The determinant of each matrix in the last two dims, computed in float64. Its first and second
/// derivatives are right at singular matrices too.
Value determinant(const Value& matrices);

}  // namespace gradcut::onnx
