// What layers share in sizing their parameters.
#pragma once

#include <cmath>
#include <string>

#include "gradcut/error.hpp"
#include "gradcut/nn/module.hpp"

namespace gradcut::nn {

/// Throws unless the size is valid for a layer, and returns it.
inline std::int64_t require_size(const std::string& layer, const std::string& what,
                                 std::int64_t size, std::int64_t multiple_of = 1) {
  if (size < 1 || size % multiple_of != 0) {
    throw Error(
        layer + ": the " + what + " must be " +
        (multiple_of == 1 ? "1 or more" : "a positive multiple of " + std::to_string(multiple_of)) +
        ", not " + std::to_string(size));
  }
  return size;
}

/// The size that a lazy layer takes from one dim of its first input.
inline std::int64_t size_from(const std::string& layer, const Values& inputs, std::int64_t axis) {
  const Value& x = inputs.at(0);
  if (static_cast<std::int64_t>(x.rank()) <= std::max<std::int64_t>(axis, 0) ||
      !x.dim(axis).is_static()) {
    throw Error("a lazy " + layer + " needs a number as dim " + std::to_string(axis) +
                " of its first input, not " + x.name() + " " + to_string(x.type()));
  }
  return x.dim(axis).size();
}

/// Initialises a lazy parameter by PyTorch's default: uniform within 1 / sqrt(fan_in).
inline void draw_if_lazy(Parameter& parameter, const Sizes& sizes, std::int64_t fan_in) {
  if (parameter.is_lazy())
    parameter.set(draw_uniform(sizes, 1 / std::sqrt(static_cast<double>(fan_in))));
}

}  // namespace gradcut::nn
