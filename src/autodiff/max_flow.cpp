#include "autodiff/max_flow.hpp"

#include <numeric>

#include <boost/graph/boykov_kolmogorov_max_flow.hpp>
#include <boost/graph/compressed_sparse_row_graph.hpp>

namespace gradcut::autodiff {

std::vector<bool> sink_side(std::uint32_t vertices, const std::vector<FlowEdge>& edges,
                            std::uint32_t source, std::uint32_t sink) {
  using Network = boost::compressed_sparse_row_graph<boost::directedS>;
  using Arc = Network::edge_descriptor;

  // Each edge becomes an arc and its reverse, sorted by the vertex that they leave.
  std::vector<std::size_t> next(vertices + 1);
  for (const FlowEdge& edge : edges) {
    ++next[edge.from + 1];
    ++next[edge.to + 1];
  }
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<std::pair<std::size_t, std::size_t>> ends(2 * edges.size());
  std::vector<std::int64_t> capacity(ends.size());
  std::vector<Arc> reverse(ends.size());
  for (const FlowEdge& edge : edges) {
    const std::size_t along = next[edge.from]++;
    const std::size_t back = next[edge.to]++;
    ends[along] = {edge.from, edge.to};
    ends[back] = {edge.to, edge.from};
    capacity[along] = edge.capacity;
    reverse[along] = Arc(edge.to, back);
    reverse[back] = Arc(edge.from, along);
  }
  Network network(boost::edges_are_sorted, ends.begin(), ends.end(), vertices);
  std::vector<std::int64_t> residual(ends.size());
  const auto by_arc = [&](auto& values) {
    return boost::make_iterator_property_map(values.begin(), get(boost::edge_index, network));
  };
  boost::boykov_kolmogorov_max_flow(network, by_arc(capacity), by_arc(residual), by_arc(reverse),
                                    get(boost::vertex_index, network), source, sink);

  std::vector<bool> reaches_sink(vertices);
  reaches_sink[sink] = true;
  for (std::vector<std::size_t> open{sink}; !open.empty();) {
    const auto [first, last] = out_edges(open.back(), network);
    open.pop_back();
    for (auto arc = first; arc != last; ++arc) {
      const std::size_t neighbour = target(*arc, network);
      if (reaches_sink[neighbour] || residual[reverse[arc->idx].idx] == 0) continue;
      reaches_sink[neighbour] = true;
      open.push_back(neighbour);
    }
  }
  return reaches_sink;
}

}  // namespace gradcut::autodiff
