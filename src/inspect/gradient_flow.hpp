// Where gradients flow in a program, and what stops them.
#pragma once

#include "ir/graph.hpp"

namespace gradcut::inspect {

class GradientFlow {
 public:
  /// The graph must outlive it.
  explicit GradientFlow(const ir::Graph& graph);

  /// Why a value has no gradient; empty if it has one. A branch or a loop is taken to pass all on.
  std::string obstacle(ir::ValueId id) const;

 private:
  const ir::Graph& graph_;
  /// By value: it depends on something that is trained, and a gradient comes to it from an output.
  std::vector<bool> is_active_;
  std::vector<bool> is_reached_;
  /// By value: the nearest op that stops a gradient on its way to it, and from it, or null.
  std::vector<const ir::Node*> stop_after_;
  std::vector<const ir::Node*> stop_before_;
};

}  // namespace gradcut::inspect
