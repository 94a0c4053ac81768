// What a program takes, returns and updates, for checking that a pass or a hook has preserved it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace gradcut::ir {

class Interface {
 public:
  explicit Interface(const Graph& graph);

  /// These throw an error that gives the first difference.
  void require_same_sources(const Graph& graph) const;
  void require_same(const Graph& graph) const;

  struct Entry {
    std::string_view role;
    std::string name;
    Type type;
  };

 private:
  std::vector<Entry> sources_;
  std::vector<Entry> results_;
};

}  // namespace gradcut::ir
