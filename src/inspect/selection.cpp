#include "inspect/selection.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "ir/blocks.hpp"
#include "ir/subgraph.hpp"

namespace gradcut::inspect {
namespace {

using ir::Graph;
using ir::Node;
using Marks = std::vector<std::vector<bool>>;
using Names = std::set<std::string>;

/// Replaces each mark by what `choose(graph, node, mark)` returns.
template <class Choose>
void mark(std::span<const Program> programs, Marks& marks, const Choose& choose) {
  for (std::size_t part = 0; part < programs.size(); ++part) {
    const Graph& graph = Graph::of(programs[part]);
    marks[part].resize(graph.nodes.size(), true);
    for (std::size_t i = 0; i < graph.nodes.size(); ++i)
      marks[part][i] = choose(graph, graph.nodes[i], marks[part][i]);
  }
}

void mark_neighbours(std::span<const Program> programs, const Filter& filter, Marks& marks) {
  Names near(filter.around.begin(), filter.around.end());
  Names known;
  for (std::int64_t step = 0; step < filter.radius; ++step) {
    Names next = near;
    mark(programs, marks, [&](const Graph& graph, const Node& node, bool /*before*/) {
      std::vector<std::string> names = names_made_by(graph, node);
      const bool makes_one =
          std::ranges::any_of(names, [&](const std::string& name) { return near.contains(name); });
      bool reads_one = false;
      for (const ir::ValueId input : node.inputs) {
        // A constant may be shared by ops that have nothing else in common.
        if (step > 0 && graph.constant(input) != nullptr) continue;
        reads_one |= near.contains(names.emplace_back(graph.name(input)));
      }
      if (step == 0) known.insert(names.begin(), names.end());
      if (makes_one || reads_one) next.insert(names.begin(), names.end());
      return makes_one || reads_one;
    });
    if (next == near) break;
    near = std::move(next);
  }
  for (const std::string& name : filter.around) {
    if (!known.contains(name))
      fail("no op of this stage reads or makes {}{}", printable(name),
           suggestion(name, {known.begin(), known.end()}));
  }
}

void keep_modules(std::span<const Program> programs, const Filter& filter, Marks& marks) {
  Names known;
  Names used;
  mark(programs, marks, [&](const Graph& /*graph*/, const Node& node, bool before) {
    bool is_within = false;
    const auto consider = [&](const Node& part) {
      for (const std::string& path : enclosing_modules(part.origin->module)) {
        known.insert(path);
        for (const std::string& pattern : filter.modules) {
          if (!matches(pattern, path)) continue;
          used.insert(pattern);
          is_within = true;
        }
      }
    };
    consider(node);
    std::ranges::for_each(fused_nodes(node), consider);
    return before && is_within;
  });
  for (const std::string& pattern : filter.modules) {
    if (!used.contains(pattern))
      fail("no op of this stage is in a module named like {}{}", printable(pattern),
           suggestion(pattern, {known.begin(), known.end()}));
  }
}

}  // namespace

std::span<const Node> fused_nodes(const Node& node) {
  if (!node.is(op::fused)) return {};
  return ir::block_of(node.attributes, attr::body_block).nodes;
}

std::vector<std::string> names_made_by(const Graph& graph, const Node& node) {
  std::vector<std::string> names;
  names.reserve(node.outputs.size());
  for (const ir::ValueId output : node.outputs) names.push_back(graph.name(output));
  for (const Node& inner : fused_nodes(node)) {
    const std::string& name =
        ir::block_of(node.attributes, attr::body_block).name(inner.outputs[0]);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

Marks select(std::span<const Program> programs, const Filter& filter) {
  if (filter.radius < 1) fail("the radius must be 1 or more, not {}", filter.radius);
  Marks marks(programs.size());
  mark(programs, marks,
       [](const Graph& /*graph*/, const Node& /*node*/, bool before) { return before; });
  if (!filter.around.empty()) mark_neighbours(programs, filter, marks);
  if (!filter.modules.empty()) keep_modules(programs, filter, marks);
  return marks;
}

Program excerpt(const Program& program, const Filter& filter) {
  if (filter.modules.empty() && filter.around.empty()) return program;
  const Graph& graph = Graph::of(program);
  const std::vector<bool> chosen = select({&program, 1}, filter)[0];
  std::vector<bool> is_read(graph.values.size());
  std::vector<bool> leaves(graph.values.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    for (const ir::ValueId input : graph.nodes[i].inputs)
      (chosen[i] ? is_read : leaves)[input] = true;
  }
  for (const ir::Result& result : graph.results) leaves[result.value] = true;
  for (const ir::Update& update : graph.updates) leaves[update.next] = true;

  ir::Subgraph part(graph, Part::plain);
  for (const ir::Source& source : graph.sources) {
    if (is_read[source.value])
      part.add(source.is_state() ? source
                                 : ir::Source{.value = source.value, .frozen = source.frozen});
  }
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (chosen[i] || (node.is(op::constant) && is_read[node.outputs[0]])) part.add(node);
    for (const ir::ValueId output : node.outputs) {
      if (chosen[i] && (leaves[output] || !is_read[output])) part.add(ir::Result{output});
      if (is_read[output] && !part.has(output)) part.add(ir::Source{output});
    }
  }
  return part.finish();
}

}  // namespace gradcut::inspect
