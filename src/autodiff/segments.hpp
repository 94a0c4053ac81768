// Choices that save less and less, for meeting a memory budget.
//
// A minimum cut alone cannot bound the peak: what it recomputes may all be alive at once in
// backward. So the forward ops are cut into segments, each recomputed as a whole when backward gets
// there and freed before the next. Early segments can be longer, since fewer boundaries are still
// held when their iteration comes, and the last ops are not recomputed at all.
#pragma once

#include <optional>
#include <vector>

#include "autodiff/phases.hpp"

namespace gradcut::autodiff {

class RecomputeSearch {
 public:
  /// `base` is the choice that is being improved on.
  RecomputeSearch(const ir::Graph& graph, const std::vector<Phase>& phases, Saveable base);

  /// The next choice, which aims at a lower peak; nothing after the last. The choices do not depend
  /// on the budget, so the least budget that an error reports can always be met.
  std::optional<Saveable> next();

 private:
  /// A region number for each node, or nothing if the boundaries alone would pass the target.
  std::optional<std::vector<std::uint32_t>> segments(double target) const;
  std::size_t segment_end(std::size_t start, double room) const;
  double escaping_bytes(std::size_t start, std::size_t end) const;

  const ir::Graph& graph_;
  const std::vector<Phase>& phases_;
  Saveable base_;
  /// By value: the last forward node that reads it or a view of it.
  std::vector<std::size_t> last_reader_;
  /// By position between nodes: the bytes that `base` saves after it, and those alive across it.
  std::vector<double> saved_after_;
  std::vector<double> alive_across_;
  double target_;
  std::vector<std::uint32_t> previous_;
};

}  // namespace gradcut::autodiff
