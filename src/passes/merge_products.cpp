// A weight that an unrolled loop uses in each iteration has a gradient that is a sum of matmuls of
// small depth, each of which reads and writes the whole gradient. Concatenating their operands
// gives one deep matmul.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/arithmetic.hpp"
#include "base/dims.hpp"
#include "gradcut/ops.hpp"
#include "ir/rewrite.hpp"
#include "passes/standard.hpp"

namespace gradcut::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

/// A product this deep is efficient alone. Merging further would only keep more operands live.
constexpr std::int64_t deep_enough = 128;
constexpr std::int64_t deepest = 512;

class Merger {
 public:
  explicit Merger(Graph& graph)
      : graph_(graph), uses_(ir::use_counts(graph)), is_absorbed_(graph.values.size()) {
    std::vector<bool> is_inner(graph.values.size());
    for (std::size_t index = graph.nodes.size(); index-- > 0;) {
      const Node& node = graph.nodes[index];
      if (!is_addition(node) || is_inner[node.outputs[0]]) continue;
      std::map<std::pair<bool, std::int64_t>, std::vector<ValueId>> terms;
      for (std::vector open = node.inputs; !open.empty();) {
        const ValueId id = open.back();
        open.pop_back();
        const Node* maker = graph.producer(id);
        if (maker == nullptr || uses_[id] > 1) continue;
        if (is_addition(*maker)) {
          is_inner[id] = true;
          open.insert(open.end(), maker->inputs.begin(), maker->inputs.end());
        } else if (const std::int64_t depth = depth_of(*maker); depth > 0 && depth < deep_enough) {
          terms[{maker->is(op::sum), depth}].push_back(id);
        }
      }
      for (auto& [kind, alike] : terms) add_groups(std::move(alike), kind.second);
    }
  }

  bool run() {
    if (groups_.empty()) return false;
    ir::rewrite(graph_, [&](const Node& node) -> Values {
      if (const auto group = groups_.find(node.outputs[0]); group != groups_.end())
        return {merged(node, group->second)};
      const auto is_absorbed = [&](ValueId id) {
        return id < is_absorbed_.size() && is_absorbed_[id];
      };
      if (!node.is(op::add) || std::ranges::none_of(node.inputs, is_absorbed)) return {};
      const ValueId other = node.inputs[is_absorbed(node.inputs[0]) ? 1 : 0];
      return {graph_.handle(other)};
    });
    ir::remove_dead_nodes(graph_);
    return true;
  }

 private:
  bool is_addition(const Node& node) const {
    const Type& type = graph_.type(node.outputs[0]);
    return node.is(op::add) && node.origin->sweep > 0 && graph_.type(node.inputs[0]) == type &&
           graph_.type(node.inputs[1]) == type;
  }

  /// The number of rows that a matmul or a sum over a matrix's rows reduces, or 0 for other ops.
  std::int64_t depth_of(const Node& node) const {
    const bool sums_rows = node.is(op::sum) && node.get<attr::Axes>().axes == Ints{0};
    const auto is_matrix = [&](ValueId id) {
      return graph_.type(id).shape.size() == 2 && is_static(graph_.type(id).shape);
    };
    if ((!sums_rows && !node.is(op::matmul)) || !std::ranges::all_of(node.inputs, is_matrix))
      return 0;
    return graph_.type(node.inputs.back()).shape[0].size();
  }

  void add_groups(std::vector<ValueId> terms, std::int64_t depth) {
    if (terms.size() < 3) return;
    std::ranges::sort(terms, {}, [&](ValueId id) { return graph_.values[id].node; });
    const std::int64_t count = std::ssize(terms);
    const std::int64_t groups = ceil_div(count, deepest / depth);
    for (std::int64_t i = 0; i < groups; ++i) {
      const auto last = terms.begin() + count * (i + 1) / groups - 1;
      std::vector<ValueId>& earlier = groups_[*last];
      earlier.assign(terms.begin() + count * i / groups, last);
      for (const ValueId id : earlier) is_absorbed_[id] = true;
    }
  }

  /// The terms' rows are interleaved, so that the rows of one batch item stay together.
  Value merged(const Node& last, const std::vector<ValueId>& earlier) const {
    const auto stacked = [&](std::size_t operand, bool is_transposed) {
      Values pieces;
      for (const ValueId id : earlier)
        pieces.push_back(graph_.handle(graph_.producer(id)->inputs[operand]));
      pieces.push_back(graph_.handle(last.inputs[operand]));
      for (Value& piece : pieces) piece = is_transposed ? transpose(piece) : piece;
      const Value wide = concat(pieces, 1);
      return reshape(wide, {pieces[0].dim(0) * std::ssize(pieces), pieces[0].dim(1)});
    };
    if (last.is(op::sum)) return sum(stacked(0, false), {0}, last.get<attr::Reduction>().keep_dims);
    const Value left = transpose(stacked(0, true));
    return matmul(left, stacked(1, false));
  }

  Graph& graph_;
  std::vector<std::uint32_t> uses_;
  /// Maps the last term of each group to the group's other terms.
  std::unordered_map<ValueId, std::vector<ValueId>> groups_;
  std::vector<bool> is_absorbed_;
};

}  // namespace

bool merge_products(Graph& graph) { return Merger(graph).run(); }

}  // namespace gradcut::passes
