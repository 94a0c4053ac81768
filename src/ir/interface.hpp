// What a program takes, returns and updates, for checking that a pass or a hook has kept it.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace gradcut::ir {

struct Interface {
  explicit Interface(const Graph& graph);

  /// These throw an error that gives the first difference.
  void require_same_sources(const Interface& other) const;
  void require_same(const Interface& other) const;

  /// Each as in `parameter w f32[3,2]`.
  std::vector<std::string> sources;
  std::vector<std::string> results;
};

}  // namespace gradcut::ir
