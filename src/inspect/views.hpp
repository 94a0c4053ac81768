// Seeing through the ops that only rearrange a value.
#pragma once

#include "autodiff/save_policy.hpp"
#include "ir/match.hpp"

namespace gradcut::inspect {

inline bool is_view(const ir::Node& node) { return autodiff::is_view_of_first(node); }

/// The value whose memory `id` shares: `id` itself unless it is a view.
inline ir::ValueId base_of(const ir::Graph& graph, ir::ValueId id) {
  return ir::skip_nodes(graph, id, is_view);
}

/// Like `Graph::find`, but also returns `none` for a value that a pass has removed.
inline ir::ValueId find_defined(const ir::Graph& graph, const std::string& name) {
  const ir::ValueId id = graph.find(name);
  return id != ir::none && graph.is_defined(id) ? id : ir::none;
}

}  // namespace gradcut::inspect
