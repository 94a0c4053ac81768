// Minimum cuts, by Boost.Graph.
#pragma once

#include <cstdint>
#include <vector>

namespace gradcut::autodiff {

struct FlowEdge {
  std::uint32_t from;
  std::uint32_t to;
  std::int64_t capacity;
};

/// For each vertex, whether it is on the sink's side of the minimum cut that is nearest to the
/// sink.
std::vector<bool> sink_side(std::uint32_t vertices, const std::vector<FlowEdge>& edges,
                            std::uint32_t source, std::uint32_t sink);

}  // namespace gradcut::autodiff
