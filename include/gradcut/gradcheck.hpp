#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradcut/options.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Options of `gradcheck`.
struct GradcheckOptions {
  /// The step of the finite differences. By default the step and the tolerance are both 1e-6 where
  /// all floats are float64, and otherwise 4e-3 and 1e-2.
  std::optional<double> step = {};
  /// The largest difference that passes, relative to the largest element of the tensor's gradient.
  /// A difference that the finite differences cannot resolve does not count.
  std::optional<double> tolerance = {};
  /// The most elements of each tensor that are tried. They are chosen at random.
  std::int64_t max_elements = 256;
  /// The options of the Function that is checked.
  Options options = {};
};

/// What `gradcheck` has found.
struct GradcheckReport {
  bool passed = true;
  /// Names the element that differs most, with its analytic and its numerical gradient.
  std::string message;
};

/// Compares the gradient of each input and parameter with central differences, for random seeds.
/// It changes neither the inputs nor the program's state. Use float64 where the ops allow it.
GradcheckReport gradcheck(const Program& program, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options = {});

}  // namespace gradcut
#pragma GCC visibility pop
