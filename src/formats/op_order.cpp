#include "formats/op_order.hpp"

#include <algorithm>

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/depth_first_search.hpp>

#include "base/fail.hpp"

namespace gradcut::formats {
namespace {

/// A graph with an edge from each node to the producers of its inputs. A depth-first search
/// finishes its nodes in topological order.
using DependencyGraph = boost::compressed_sparse_row_graph<boost::directedS>;

struct Search {
  std::vector<std::size_t> path;
  std::vector<std::size_t> finished;
  std::vector<std::size_t> cycle;
};

class Visitor : public boost::default_dfs_visitor {
 public:
  explicit Visitor(Search& search) : search_(&search) {}

  void discover_vertex(std::size_t node, const DependencyGraph& /*dependencies*/) const {
    search_->path.push_back(node);
  }
  void finish_vertex(std::size_t node, const DependencyGraph& /*dependencies*/) const {
    search_->path.pop_back();
    search_->finished.push_back(node);
  }
  void back_edge(DependencyGraph::edge_descriptor edge, const DependencyGraph& dependencies) const {
    if (!search_->cycle.empty()) return;
    search_->cycle.assign(std::ranges::find(search_->path, target(edge, dependencies)),
                          search_->path.end());
  }

 private:
  Search* search_;
};

}  // namespace

void append_in_order(ir::Graph& graph, std::vector<ir::Node> nodes) {
  std::vector<std::size_t> producer(graph.values.size(), nodes.size());
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const ir::ValueId output : nodes[index].outputs) producer[output] = index;
  }
  std::vector<std::pair<std::size_t, std::size_t>> edges;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const ir::ValueId input : nodes[index].inputs) {
      if (producer[input] < nodes.size()) edges.emplace_back(index, producer[input]);
    }
  }
  Search search;
  const DependencyGraph dependencies(boost::edges_are_sorted, edges.begin(), edges.end(),
                                     nodes.size());
  boost::depth_first_search(dependencies, boost::visitor(Visitor(search)));
  if (!search.cycle.empty()) {
    constexpr std::size_t shown = 8;
    const auto name = [&](std::size_t index) {
      return printable(graph.name(nodes[index].outputs[0]));
    };
    const std::span first(search.cycle.data(), std::min(search.cycle.size(), shown));
    fail("the ops form a cycle: {} needs {}{}", join(first, " needs ", name),
         search.cycle.size() > shown ? "... needs " : "", name(search.cycle[0]));
  }
  for (const std::size_t index : search.finished) graph.append(std::move(nodes[index]));
}

}  // namespace gradcut::formats
