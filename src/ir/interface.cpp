#include "ir/interface.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ir/print.hpp"

namespace gradcut::ir {
namespace {

void require_equal(const std::vector<std::string>& before, const std::vector<std::string>& after) {
  const auto [was, is] = std::ranges::mismatch(before, after);
  if (was == before.end() && is == after.end()) return;
  fail("it changed the interface: {} became {}", was == before.end() ? "nothing" : *was,
       is == after.end() ? "nothing" : *is);
}

}  // namespace

Interface::Interface(const Graph& graph) {
  const auto entry = [&](std::string_view role, ValueId id) {
    return fmt::format("{} {} {}", role, printable(graph.name(id)), to_string(graph.type(id)));
  };
  for (const Source& source : graph.sources) {
    sources.push_back(entry(word_for(source.role, source_roles), source.value));
  }
  for (const Result& result : graph.results) {
    results.push_back(entry(word_for(result.role, result_roles), result.value));
  }
  for (const Update& update : graph.updates) results.push_back(entry("update", update.state));
}

void Interface::require_same_sources(const Interface& other) const {
  require_equal(sources, other.sources);
}

void Interface::require_same(const Interface& other) const {
  require_same_sources(other);
  require_equal(results, other.results);
}

}  // namespace gradcut::ir
