// Where gradients flow in a program, and what stops them.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::inspect {

class GradientFlow {
 public:
  /// The graph must outlive this object.
  explicit GradientFlow(const ir::Graph& graph);

  /// Says why a value has no gradient, or returns an empty string if it has one. Branches and loops
  /// are assumed to pass all gradients on.
  std::string obstacle(ir::ValueId id) const;

 private:
  const ir::Graph& graph_;
  /// By value: whether it depends on something trained, and whether an output's gradient reaches
  /// it.
  std::vector<bool> is_active_;
  std::vector<bool> is_reached_;
  /// By value: the nearest later op and the nearest earlier op that stop a gradient, or null.
  std::vector<const ir::Node*> stop_after_;
  std::vector<const ir::Node*> stop_before_;
};

}  // namespace gradcut::inspect
