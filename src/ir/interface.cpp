#include "ir/interface.hpp"

#include "base/fail.hpp"
#include "ir/print.hpp"

namespace gradcut::ir {
namespace {

using Entry = Interface::Entry;
using Roles = std::vector<std::pair<std::string_view, ValueId>>;

Roles sources_of(const Graph& graph) {
  Roles roles;
  for (const Source& source : graph.sources) {
    roles.emplace_back(word_for(source.role, source_roles), source.value);
  }
  return roles;
}

Roles results_of(const Graph& graph) {
  Roles roles;
  for (const Result& result : graph.results) {
    roles.emplace_back(word_for(result.role, result_roles), result.value);
  }
  for (const Update& update : graph.updates) roles.emplace_back("update", update.state);
  return roles;
}

std::vector<Entry> entries(const Graph& graph, const Roles& roles) {
  std::vector<Entry> found;
  found.reserve(roles.size());
  for (const auto& [role, id] : roles) found.push_back({role, graph.name(id), graph.type(id)});
  return found;
}

void require_equal(const std::vector<Entry>& before, const Graph& graph, const Roles& after) {
  std::size_t i = 0;
  for (; i < before.size() && i < after.size(); ++i) {
    const auto& [role, id] = after[i];
    if (before[i].role != role || before[i].name != graph.name(id) ||
        before[i].type != graph.type(id))
      break;
  }
  if (i == before.size() && i == after.size()) return;
  const auto text = [i](const std::vector<Entry>& list) -> std::string {
    if (i == list.size()) return "nothing";
    return fmt::format("{} {} {}", list[i].role, printable(list[i].name), to_string(list[i].type));
  };
  fail("it changed the interface: {} became {}", text(before), text(entries(graph, after)));
}

}  // namespace

Interface::Interface(const Graph& graph)
    : sources_(entries(graph, sources_of(graph))), results_(entries(graph, results_of(graph))) {}

void Interface::require_same_sources(const Graph& graph) const {
  require_equal(sources_, graph, sources_of(graph));
}

void Interface::require_same(const Graph& graph) const {
  require_same_sources(graph);
  require_equal(results_, graph, results_of(graph));
}

}  // namespace gradcut::ir
