#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradcut/options.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Of `gradcheck`.
struct GradcheckOptions {
  /// By default 1e-6 and 1e-6 where all floats are float64, and otherwise 4e-3 and 1e-2.
  std::optional<double> step = {};
  /// Of the difference, relative to the largest element of the tensor's gradient. What the finite
  /// differences themselves cannot resolve does not count.
  std::optional<double> tolerance = {};
  /// At most so many elements of each tensor are tried, chosen at random.
  std::int64_t max_elements = 256;
  /// Of the Function that is checked.
  Options options = {};
};

/// What `gradcheck` has found.
struct GradcheckReport {
  bool passed = true;
  /// The element that differs most, with both of its values.
  std::string message;
};

/// Compares the gradient of each input and parameter with central differences, for random seeds.
/// It changes neither the inputs nor the program's state. Use float64 where the ops allow it.
GradcheckReport gradcheck(const Program& program, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options = {});

}  // namespace gradcut
#pragma GCC visibility pop
