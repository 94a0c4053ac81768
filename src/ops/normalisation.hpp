// The arithmetic that PyTorch's batch norm and ONNX's have in common.
#pragma once

#include "gradcut/value.hpp"

namespace gradcut::ops {

struct BatchNormalised {
  Value result;
  /// The batch's statistics for each channel. The variance is the biased one.
  Value mean;
  Value variance;
};

/// `x` is [batch, channels, ...]. In eval it uses the stored statistics. All but `x` may be absent.
BatchNormalised batch_normalised(const Value& x, const Value& scale, const Value& bias,
                                 const Value& stored_mean, const Value& stored_variance,
                                 double epsilon);

}  // namespace gradcut::ops
