#include <unordered_map>

#include "ir/attributes.hpp"
#include "ir/rewrite.hpp"
#include "passes/standard.hpp"

namespace gradcut::passes {

bool merge_common_subexpressions(ir::Graph& graph) {
  // Maps a node's hash to its first output, which stays valid while the nodes move.
  std::unordered_multimap<std::size_t, ir::ValueId> seen;
  seen.reserve(graph.nodes.size());
  return ir::rewrite(graph, [&](const ir::Node& node) -> std::vector<Value> {
    std::size_t hash =
        ir::mix_hash(ir::hash_of(node.attributes), std::hash<const void*>{}(node.op));
    for (const ir::ValueId input : node.inputs) hash = ir::mix_hash(hash, input);
    const auto [first, last] = seen.equal_range(hash);
    for (auto entry = first; entry != last; ++entry) {
      const ir::Node& earlier = *graph.producer(entry->second);
      if (earlier.op == node.op && earlier.inputs == node.inputs &&
          earlier.origin->recomputed == node.origin->recomputed &&
          ir::identical(earlier.attributes, node.attributes)) {
        return graph.handles(earlier.outputs);
      }
    }
    seen.emplace(hash, node.outputs[0]);
    return {};
  });
}

}  // namespace gradcut::passes
