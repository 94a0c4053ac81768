// The attributes that convolutions and pools share.
#pragma once

#include "onnx/import/call.hpp"

namespace gradcut::onnx {

struct WindowAttributes {
  /// The window's size comes from `weights` if those are defined.
  WindowAttributes(const Call& call, const Value& x, const Value& weights);

  /// Adds the padding that `auto_pad` asks for. If that is symbolic, `x` itself is padded with
  /// `fill`.
  void pad_automatically(Value& x, std::optional<double> fill);
  /// Whether the padding that `auto_pad` asks for is static in every dim.
  bool has_static_padding(const Value& x) const;
  std::int64_t span(std::size_t dim) const { return (window[dim] - 1) * dilation[dim] + 1; }

  bool is_pool;
  std::size_t dims;
  Ints window;
  Ints stride;
  Ints dilation;
  Ints padding;
  std::string auto_pad;
  /// How many elements `pad_automatically` has cut off the start of each spatial dim.
  Shape skipped;

 private:
  /// The total padding that `auto_pad` needs along a spatial dim. It is negative where the windows
  /// leave elements over.
  Dim padding_needed(const Value& x, std::size_t dim) const;
};

/// Convolves the given operands as the node's attributes say.
Value convolve(const Call& call, Value x, const Value& weights, const Value& bias);

}  // namespace gradcut::onnx
