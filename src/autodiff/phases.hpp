// Which ops belong to forward and which to backward, and what follows from a choice of saved
// values.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.hpp"

namespace gradcut::autodiff {

enum class Phase : std::uint8_t {
  /// Nothing that the call returns depends on it.
  dead,
  forward,
  /// Only gradients need it, but it needs no seed, so either half could run it.
  either,
  backward,
};

/// The phase of each node, from dataflow alone. In a joint program backward is what depends on a
/// seed. In a plain one, such as a training step, it is what the last run of autodiff began.
std::vector<Phase> find_phases(const ir::Graph& graph);

/// For each value, whether backward may have it from forward. If not, it computes it again.
using Saveable = std::vector<bool>;

/// What backward runs and receives.
struct Cut {
  Cut(const ir::Graph& graph, const std::vector<Phase>& phases, const Saveable& saveable);

  /// By node.
  std::vector<bool> runs_in_backward;
  /// By value: backward receives its elements, or its shape alone.
  std::vector<bool> crosses;
  std::vector<bool> shape_crosses;
};

/// Finds the forward nodes that a backward node needs repeated and that have not been yet, so that
/// each is recomputed as late as can be.
class Recomputer {
 public:
  Recomputer(const std::vector<Phase>& phases, const Cut& cut);

  /// Their indices, in order.
  std::vector<std::uint32_t> needed_by(const std::vector<ir::ValueId>& operands,
                                       const ir::Graph& graph);

 private:
  std::vector<bool> pending_;
};

}  // namespace gradcut::autodiff
