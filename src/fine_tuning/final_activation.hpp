// Finding the logits under a model's final Sigmoid or Softmax.
#pragma once

#include <optional>

#include "gradcut/value.hpp"

namespace gradcut::fine_tuning {

/// If `y` is a sigmoid behind any casts and views, its operand behind the same views.
std::optional<Value> before_sigmoid(const Value& y);

struct Logits {
  Value value;
  /// The axis that the softmax went along.
  std::int64_t axis;
};
/// The same for a softmax or its logarithm. Throws if the views have merged or cut its axis.
std::optional<Logits> before_softmax(const Value& y);

}  // namespace gradcut::fine_tuning
