// Finding a sigmoid or a softmax, as one op or as an exporter spells it out.
#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace gradcut::fine_tuning {

struct Activation {
  enum class Kind : std::uint8_t { softmax, log_softmax, sigmoid };

  Kind kind;
  ir::ValueId operand;
  /// The axis, if the activation is a softmax or a log-softmax.
  std::int64_t axis = 0;
  /// Whether the sigmoid applies to the negated operand.
  bool negates = false;
};

/// The activation whose result this node makes, if there is one.
std::optional<Activation> activation_of(const ir::Graph& graph, const ir::Node& node);

}  // namespace gradcut::fine_tuning
