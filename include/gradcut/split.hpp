#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Which forward values are saved for backward. The others are computed again.
enum class SavePolicy : std::uint8_t {
  /// Saves all that backward reads, and ignores each RecomputeRegion.
  all,
  /// Saves all but the inner values of each RecomputeRegion.
  regions,
  /// Saves the fewest bytes, which a minimum cut finds, and recomputes cheap ops. Regions are
  /// obeyed too.
  min_cut,
};

/// The names of all that the backward half receives, each group in the program's order.
/// Leaving out the parameters, this is also the order of its inputs.
struct Crossing {
  std::vector<std::string> inputs;
  /// The parameters and buffers. State that forward updates counts as an intermediate, since its
  /// old value is needed.
  std::vector<std::string> parameters;
  std::vector<std::string> outputs;
  std::vector<std::string> intermediates;
  /// Values that are read for their shape alone. They keep no bytes.
  std::vector<std::string> shapes;
  std::vector<std::string> seeds;
};

/// The two halves, and what passes between them.
struct Split {
  /// The forward half returns the outputs, then the intermediates, then the shapes that are not its
  /// own inputs.
  Program forward;
  /// The backward half returns the gradients.
  Program backward;
  Crossing crossing;
};

/// Cuts a joint program in two. A value has the same name in both halves.
Split split(const Program& joint, SavePolicy policy = SavePolicy::min_cut);

/// The crossing as text, with one line for each group.
std::string to_string(const Crossing& crossing);

}  // namespace gradcut
#pragma GCC visibility pop
