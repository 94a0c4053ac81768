// A new program made of some of the sources and nodes of another.
#pragma once

#include <utility>
#include <vector>

#include "ir/graph.hpp"

namespace gradcut::ir {

/// The member functions take value ids of `whole`. Values keep their names.
class Subgraph {
 public:
  Subgraph(const Graph& whole, Part part)
      : whole_(whole), graph_(Graph::of(program_)), own_(whole.values.size(), none) {
    graph_.part = part;
    graph_.bounds = whole.bounds;
    graph_.counters = whole.counters;
  }

  bool has(ValueId id) const { return own_[id] != none; }

  void add(Source source) {
    source.value = own(source.value);
    graph_.attach(std::move(source));
  }
  void add(Node node) {
    for (ValueId& input : node.inputs) input = own(input);
    for (ValueId& output : node.outputs) output = own(output);
    graph_.append(std::move(node));
  }
  void add(Result result) {
    result.value = own(result.value);
    graph_.results.push_back(std::move(result));
  }
  void add(const Update& update) {
    graph_.updates.push_back({own(update.state), own(update.next)});
  }

  Program finish() { return std::move(program_); }

 private:
  ValueId own(ValueId id) {
    if (has(id)) return own_[id];
    const ValueInfo& value = whole_.values[id];
    own_[id] = graph_.add_value(value.name, value.type);
    graph_.values.back().named = value.named;
    graph_.values.back().keep = value.keep;
    return own_[id];
  }

  const Graph& whole_;
  Program program_;
  Graph& graph_;
  std::vector<ValueId> own_;
};

}  // namespace gradcut::ir
