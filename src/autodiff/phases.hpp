// Assigns ops to forward or backward, and derives the consequences of a choice of saved values.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.hpp"

namespace gradcut::autodiff {

enum class Phase : std::uint8_t {
  /// Nothing that the call returns depends on the op.
  dead,
  forward,
  /// Only gradients need the op, but it needs no seed, so either half could run it.
  either,
  backward,
};

/// The phase of each node, from dataflow alone. In a joint program, backward is whatever depends on
/// a seed. In a plain program, such as a training step, it is the ops of the last autodiff sweep
/// and whatever depends on them.
std::vector<Phase> find_phases(const ir::Graph& graph);

/// For each value, whether forward may save it for backward. Otherwise backward recomputes it.
using Saveable = std::vector<bool>;

/// What backward runs and receives.
struct Cut {
  Cut(const ir::Graph& graph, const std::vector<Phase>& phases, const Saveable& saveable);

  /// For each node, whether backward runs it.
  std::vector<bool> runs_in_backward;
  /// For each value, whether backward receives its elements, or only its shape.
  std::vector<bool> crosses;
  std::vector<bool> shape_crosses;
};

/// Finds the forward nodes that a backward node needs and that have not been recomputed yet, so
/// that each is recomputed as late as possible.
class Recomputer {
 public:
  Recomputer(const std::vector<Phase>& phases, const Cut& cut);

  /// The indices of the nodes that must be recomputed now for `operands`, in order.
  std::vector<std::uint32_t> needed_by(const std::vector<ir::ValueId>& operands,
                                       const ir::Graph& graph);

 private:
  std::vector<bool> pending_;
};

}  // namespace gradcut::autodiff
