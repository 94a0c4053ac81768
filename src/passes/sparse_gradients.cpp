// The gradient of a max-pool is zero everywhere but at the winners. This pass keeps it in that
// form, at the pooled size, through the activation and the norm that came before the pool. It
// becomes dense only where something dense is added to it, or where another kind of op reads it.
//
// The zeros are exact, so unlike a dense product they stay zeros beside an infinity.
#include <algorithm>
#include <unordered_map>

#include "base/dims.hpp"
#include "gradcut/ops.hpp"
#include "ir/match.hpp"
#include "ir/rewrite.hpp"
#include "passes/standard.hpp"

namespace gradcut::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

/// Picking an element costs several times as much as a dense op does.
constexpr std::int64_t least_reduction = 3;

/// Merges the spatial dims of [batch, spatial..., channels].
Value planes(const Value& x) { return reshape(x, {x.dim(0), -1, x.dim(-1)}); }

/// A value in the shape of `image` that is the sum of `updates` at `winners`.
struct Sparse {
  Value image;
  Value pooled;
  Value winners;
  Value zero;
  Value updates;

  Value added_to(const Value& dense) const {
    return reshape(scatter(planes(dense), planes(winners), planes(updates), 1, Combine::add),
                   image.shape());
  }
};

class Sparsifier {
 public:
  explicit Sparsifier(Graph& graph) : graph_(graph) {}

  Values operator()(const Node& node) {
    const ValueId output = node.outputs[0];
    if (node.is(op::scatter)) note_scatter(node);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = sparse_.find(node.inputs[i]);
      if (found == sparse_.end()) continue;
      Sparse sparse = found->second;
      const Type image = sparse.image.type();
      if (node.is(op::reshape)) {
        sparse_.emplace(output, sparse);
        return {};
      }
      if (graph_.type(node.inputs[i]) != image) continue;
      if (node.is(op::sum) && sums_all_places(node))
        return {graph_.handle(emit_like(node, {sparse.updates}))};
      if (graph_.type(output) != image) continue;
      if (node.is(op::add) && graph_.type(node.inputs[1 - i]) == image)
        return {sparse.added_to(graph_.handle(node.inputs[1 - i]))};
      if (!keeps_zeros(node, i) || !can_pick_all_but(node, i, image.shape)) continue;
      Values operands;
      for (std::size_t k = 0; k < node.inputs.size(); ++k)
        operands.push_back(k == i ? sparse.updates : picked(node.inputs[k], sparse));
      sparse.updates = graph_.handle(emit_like(node, operands));
      const Value dense = sparse.added_to(broadcast(sparse.zero, image.shape));
      sparse_.emplace(graph_.id(dense), sparse);
      sparse_.emplace(output, sparse);
      return {dense};
    }
    return {};
  }

 private:
  void note_scatter(const Node& node) {
    const ValueId zero = ir::skip_ops(graph_, node.inputs[0], op::broadcast, op::reshape);
    const ValueId winners = ir::skip_ops(graph_, node.inputs[1], op::reshape);
    const Node* pool = made_by(graph_, winners, op::max_pool);
    const Type& type = graph_.type(node.outputs[0]);
    const auto [axis, combine] = node.get<attr::Scatter>();
    if (pool == nullptr || node.origin->sweep == 0 || combine != Combine::add || axis != 1 ||
        (type.dtype != f32 && type.dtype != f64) || !is_static(type.shape) ||
        number_in(graph_, zero) != 0.0 || !graph_.type(zero).shape.empty())
      return;
    Sparse sparse{graph_.handle(pool->inputs[0]),
                  graph_.handle(pool->outputs[0]),
                  graph_.handle(winners),
                  graph_.handle(zero),
                  {}};
    const Shape image = sparse.image.shape();
    const Shape pooled = sparse.pooled.shape();
    const auto as_planes = [](const Shape& shape) {
      return Shape{shape[0], element_count(shape).size() / (shape[0].size() * shape.back().size()),
                   shape.back()};
    };
    if (!is_static(pooled) || !is_static(image) || element_count(pooled) == 0 ||
        element_count(pooled).size() > element_count(image).size() / least_reduction ||
        type.shape != as_planes(image) || graph_.type(node.inputs[1]).shape != as_planes(pooled))
      return;
    const ValueId output = node.outputs[0];
    sparse.updates = reshape(graph_.handle(node.inputs[2]), pooled);
    sparse_.emplace(output, sparse);
  }

  bool sums_all_places(const Node& node) const {
    const Ints& axes = node.get<attr::Axes>().axes;
    const auto last = std::ssize(graph_.type(node.inputs[0]).shape) - 1;
    return std::ranges::count_if(
               axes, [&](std::int64_t axis) { return axis > 0 && axis < last; }) == last - 1;
  }

  /// Whether the node is linear in this operand.
  bool keeps_zeros(const Node& node, std::size_t operand) const {
    if (node.is(op::where))
      return operand > 0 && number_in(graph_, node.inputs[3 - operand]) == 0.0;
    return node.is(op::mul, op::neg) || (node.is(op::div) && operand == 0);
  }

  bool is_same_at_all_places(ValueId id, const Shape& image) const {
    const Shape& shape = graph_.type(id).shape;
    const std::size_t first = shape.size() == image.size() ? 1 : 0;
    return shape.empty() || std::all_of(shape.begin() + first, shape.end() - 1,
                                        [](const Dim& dim) { return dim == 1; });
  }

  bool can_pick(ValueId id, const Shape& image) const {
    return is_same_at_all_places(id, image) || graph_.type(id).shape == image;
  }

  bool can_pick_all_but(const Node& node, std::size_t operand, const Shape& image) const {
    return std::ranges::all_of(
        node.inputs, [&](ValueId id) { return id == node.inputs[operand] || can_pick(id, image); });
  }

  /// A value at the winners. A comparison, or a shift by a mean, is taken after the picking.
  Value picked(ValueId id, const Sparse& sparse) {
    const Shape image = sparse.image.shape();
    if (is_same_at_all_places(id, image)) return graph_.handle(id);
    if (id == graph_.id(sparse.image)) return sparse.pooled;
    if (const Node* maker = graph_.producer(id);
        maker != nullptr && maker->is(op::less, op::less_equal, op::sub) &&
        std::ranges::count_if(maker->inputs,
                              [&](ValueId input) { return is_same_at_all_places(input, image); }) ==
            1 &&
        std::ranges::all_of(maker->inputs, [&](ValueId input) { return can_pick(input, image); })) {
      const Node node = *maker;
      return graph_.handle(
          emit_like(node, {picked(node.inputs[0], sparse), picked(node.inputs[1], sparse)}));
    }
    return reshape(take_along_axis(planes(graph_.handle(id)), planes(sparse.winners), 1),
                   sparse.pooled.shape());
  }

  ValueId emit_like(const Node& node, const Values& operands) {
    return graph_.emit(*node.op, graph_.ids(operands), node.attributes)[0];
  }

  Graph& graph_;
  std::unordered_map<ValueId, Sparse> sparse_;
};

}  // namespace

bool keep_gradients_sparse(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.is(op::max_pool); }))
    return false;
  Sparsifier sparsifier(graph);
  if (!ir::rewrite(graph, std::ref(sparsifier))) return false;
  simplify(graph);  // merges the reshapes
  merge_common_subexpressions(graph);
  ir::remove_dead_nodes(graph);
  return true;
}

}  // namespace gradcut::passes
