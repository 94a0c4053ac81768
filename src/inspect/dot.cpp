// Nodes are numbered, so a name from the model is only ever part of a label.
#include "inspect/dot.hpp"

#include <set>

#include "base/fail.hpp"
#include "inspect/views.hpp"
#include "ir/print.hpp"
#include "plan/plan.hpp"

namespace gradcut::inspect {
namespace {

using ir::Graph;

/// Quotes and escapes a label, in which Graphviz interprets backslashes and HTML entities.
std::string label(const std::vector<std::string>& lines) {
  constexpr std::size_t longest = 1000;  // Graphviz refuses a string of 16 kB
  return '"' +
         join(lines, "\\n",
              [](const std::string& line) {
                std::string text;
                for (const char c : escaped(std::string_view(line).substr(0, longest))) {
                  if (c == '"' || c == '\\') text += '\\';
                  text += c == '&' ? "&amp;" : std::string(1, c);
                }
                return line.size() > longest ? text + "..." : text;
              }) +
         '"';
}

std::string vertex_of(const Graph& graph, std::size_t part, ir::ValueId id) {
  const std::uint32_t node = graph.values[id].node;
  return node == ir::none ? fmt::format("p{}v{}", part, id) : fmt::format("p{}n{}", part, node);
}

std::string declaration(const Graph& graph, ir::ValueId id) {
  return graph.name(id) + ": " + to_string(graph.type(id));
}

std::string op_vertex(const Graph& graph, const ir::Node& node) {
  constexpr std::size_t most_results = 2;
  std::vector<std::string> lines{plan::op_text(node) +
                                 (node.origin->module.empty() ? "" : " in " + node.origin->module)};
  for (std::size_t i = 0; i < std::min(node.outputs.size(), most_results); ++i)
    lines.push_back(declaration(graph, node.outputs[i]));
  if (node.outputs.size() > most_results)
    lines.push_back(fmt::format("and {} more", node.outputs.size() - most_results));
  const char* const colour =
      node.origin->recomputed ? "#fdf0c8" : (node.origin->sweep > 0 ? "#f6e0f0" : "#dfeafb");
  return fmt::format("[label={} fillcolor=\"{}\"]", label(lines), colour);
}

}  // namespace

std::string to_dot(std::span<const Program> programs,
                   const std::vector<std::vector<bool>>& chosen) {
  std::string text =
      "digraph program {\n  node [shape=box style=\"filled,rounded\" fillcolor=white "
      "fontname=monospace fontsize=10];\n";
  std::string crossings;
  std::set<std::string> drawn;
  for (std::size_t part = 0; part < programs.size(); ++part) {
    const Graph& graph = Graph::of(programs[part]);
    if (programs.size() > 1)
      text += fmt::format("  subgraph cluster{} {{\n  label={};\n", part,
                          part == 0 ? "forward" : "backward");
    const auto connect = [&](ir::ValueId id, const std::string& to) {
      const std::string from = vertex_of(graph, part, id);
      const std::uint32_t source = graph.values[id].source;
      if (drawn.insert(from).second) {
        const std::string_view role =
            source == ir::none ? "elsewhere"
                               : ir::word_for(graph.sources[source].role, ir::source_roles);
        text += fmt::format("  {} [label={} style=dashed];\n", from,
                            label({std::string(role), declaration(graph, id)}));
        const ir::ValueId saved = part == 0 || source == ir::none
                                      ? ir::none
                                      : find_defined(Graph::of(programs[0]), graph.name(id));
        if (saved != ir::none && !graph.sources[source].is_state() &&
            drawn.contains(vertex_of(Graph::of(programs[0]), 0, saved)))
          crossings += fmt::format("  {} -> {} [color=\"#d9660b\" style=dashed];\n",
                                   vertex_of(Graph::of(programs[0]), 0, saved), from);
      }
      text += fmt::format("  {} -> {};\n", from, to);
    };
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      if (!chosen[part][index]) continue;
      const ir::Node& node = graph.nodes[index];
      const std::string& own = *drawn.insert(vertex_of(graph, part, node.outputs[0])).first;
      text += fmt::format("  {} {};\n", own, op_vertex(graph, node));
      for (const ir::ValueId input : node.inputs) connect(input, own);
    }
    for (std::size_t i = 0; i < graph.results.size(); ++i) {
      const ir::Result& result = graph.results[i];
      const bool crosses =
          result.role == ir::Result::Role::saved || result.role == ir::Result::Role::shape;
      if ((crosses && programs.size() > 1) || !drawn.contains(vertex_of(graph, part, result.value)))
        continue;
      const std::string own = fmt::format("p{}r{}", part, i);
      text += fmt::format("  {} [label={} style=bold];\n", own,
                          label({std::string(ir::word_for(result.role, ir::result_roles)),
                                 graph.name(result.value)}));
      connect(result.value, own);
    }
    if (programs.size() > 1) text += "  }\n";
  }
  return text + crossings + "}\n";
}

}  // namespace gradcut::inspect
