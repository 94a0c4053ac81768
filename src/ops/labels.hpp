// The check that every cross-entropy kernel makes of a label.
#pragma once

#include <cstdint>

#include "base/fail.hpp"

namespace gradcut::ops {

/// Returns false for the ignored label, and throws for any other label that is not a class.
inline bool label_counts(std::int64_t label, std::int64_t ignored, std::int64_t classes) {
  if (label == ignored) return false;
  if (label < 0 || label >= classes) {
    fail("the label {} is out of range for {} classes", label, classes);
  }
  return true;
}

}  // namespace gradcut::ops
