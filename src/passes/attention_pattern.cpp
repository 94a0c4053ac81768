// Matching comes after autodiff, so every value can be differentiated as it was written. Whatever
// reads an inner value, such as a second derivative or a mask's gradient, spoils the match, and the
// primitives then run as they are.
#include "passes/attention_pattern.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "base/dims.hpp"
#include "ir/match.hpp"
#include "ir/rewrite.hpp"

namespace gradcut::passes {
namespace {

using ir::Graph;
using ir::Match;
using ir::Node;
using ir::none;
using ir::Pattern;
using ir::ValueId;
using Kind = Link::Kind;
using Readers = std::vector<std::vector<const Node*>>;

/// A product in which the matrices m take part, as m x or as m^T x.
struct Use {
  Oriented x;
  Oriented product;
};
struct Uses {
  std::optional<Use> plain;
  std::optional<Use> transposed;
};

class AttentionMatcher {
 public:
  AttentionMatcher(const Graph& graph, const Readers& readers, const Node& softmax)
      : graph_(graph),
        readers_(readers),
        softmax_(softmax),
        type_(graph.type(softmax.outputs[0])) {}

  bool match() {
    const ValueId probabilities = softmax_.outputs[0];
    claim(softmax_);
    if (!match_scores()) return false;
    const Uses uses = products_of(follow_weights(probabilities));
    if (!uses.plain) return false;
    pattern.values = uses.plain->x;
    pattern.result = uses.plain->product;
    if (!match_backward(probabilities)) return false;
    if (uses.transposed) {
      if (pattern.seed.id == none || !are_same(uses.transposed->x, pattern.seed)) return false;
      pattern.gradients[2] = uses.transposed->product;
      // The fused op goes where the first gradient was, so it needs whichever form of the seed is
      // computed first.
      const auto place = [&](const Oriented& seed) {
        return graph_.producer(seed.id) == nullptr ? 0 : graph_.values[seed.id].node + 1;
      };
      if (place(uses.transposed->x) < place(pattern.seed)) pattern.seed = uses.transposed->x;
    }
    const auto has_the_batch = [&](const Oriented& matrices) {
      const Shape& shape = graph_.type(matrices.id).shape;
      return shape.size() == type_.shape.size() &&
             std::equal(shape.begin(), shape.end() - 2, type_.shape.begin()) &&
             element_count(shape) != 0;
    };
    return std::ranges::all_of(std::array{pattern.queries, pattern.keys, pattern.values},
                               has_the_batch) &&
           (pattern.seed.id == none || has_the_batch(pattern.seed)) &&
           std::ranges::all_of(inner_, [&](ValueId id) { return is_private(id); });
  }

  AttentionPattern pattern;

 private:
  /// Marks a node as part of the pattern, so that nothing outside may read its result.
  ValueId claim(const Node& node) {
    claimed_.insert(&node);
    inner_.push_back(node.outputs[0]);
    return node.outputs[0];
  }

  bool is_private(ValueId id) const {
    return graph_.values[id].keep == Keep::automatic &&
           std::ranges::all_of(readers_[id],
                               [&](const Node* node) { return claimed_.contains(node); });
  }

  /// The value before any permutations, and the combined permutation of its dims.
  std::pair<ValueId, Ints> beneath(Oriented matrices) const {
    Ints order(graph_.type(matrices.id).shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (matrices.is_transposed) std::iter_swap(order.end() - 2, order.end() - 1);
    while (const Node* node = made_by(graph_, matrices.id, op::permute)) {
      for (std::int64_t& axis : order) axis = node->get<attr::Permute>().order[axis];
      matrices.id = node->inputs[0];
    }
    return {matrices.id, order};
  }
  bool are_same(Oriented a, Oriented b) const { return beneath(a) == beneath(b); }

  /// The link that a node applies to its operand `through`, or nothing if the node is not a link.
  std::optional<Link> link_of(const Node* node, ValueId through) const {
    if (node == nullptr || graph_.type(through) != type_ ||
        graph_.type(node->outputs[0]) != type_ || std::ranges::count(node->inputs, through) != 1)
      return std::nullopt;
    const std::vector<ValueId>& in = node->inputs;
    if (node->is(op::where)) {
      const bool keeps = in[1] == through;
      const std::optional<double> fill = number_in(graph_, in[keeps ? 2 : 1]);
      if (!fill) return std::nullopt;
      const Node* test = made_by(graph_, in[0], op::not_equal);
      const ValueId p = softmax_.outputs[0];
      if (!keeps && fill == 0 && test != nullptr && test->inputs == std::vector{p, p})
        return Link{Kind::clear_nans, in[0]};
      return Link{keeps ? Kind::keep : Kind::hide, in[0], *fill};
    }
    if (in.size() != 2) return std::nullopt;
    const ValueId other = in[in[0] == through ? 1 : 0];
    if (node->is(op::add)) return Link{Kind::add, other};
    if (!number_in(graph_, other)) return std::nullopt;
    if (node->is(op::mul)) return Link{Kind::multiply, other};
    return node->is(op::div) && in[0] == through ? std::optional(Link{Kind::divide, other})
                                                 : std::nullopt;
  }

  /// Whether a node is the gradient of `link`.
  bool mirrors(const Node* node, ValueId through, const Link& link) const {
    const std::optional<Link> own = link_of(node, through);
    return own && own->kind == link.kind && own->other == link.other && own->fill == 0;
  }

  /// Matches from the softmax back to the product of queries and keys, through at most `links`
  /// links.
  bool match_scores(ValueId id = none, int links = 6) {
    const Node* node = graph_.producer(id == none ? softmax_.inputs[0] : id);
    if (node == nullptr) return false;
    if (node->is(op::matmul)) {
      pattern.queries = {node->inputs[0], false};
      pattern.keys = {node->inputs[1], true};
      claim(*node);
      return true;
    }
    for (const ValueId input : node->inputs) {
      const std::optional<Link> link = link_of(node, input);
      if (!link || links == 0 || !match_scores(input, links - 1)) continue;
      pattern.before_softmax.push_back(*link);
      claim(*node);
      return true;
    }
    return false;
  }

  /// Follows the links from the probabilities to the weights that multiply the values.
  ValueId follow_weights(ValueId id) {
    for (const Node* reader : readers_[id]) {
      const std::optional<Link> link = link_of(reader, id);
      if (!link || link->kind == Kind::add || link->fill != 0) continue;
      if (link->kind == Kind::clear_nans) claim(*graph_.producer(link->other));
      pattern.after_softmax.push_back(*link);
      return follow_weights(claim(*reader));
    }
    return id;
  }

  /// Claims one plain and one transposed product. Any further product is left to spoil the match.
  Uses products_of(ValueId matrices) {
    Uses uses;
    const auto visit = [&](ValueId id, bool is_transposed) {
      for (const Node* reader : readers_[id]) {
        if (reader == nullptr || !reader->is(op::matmul) || reader->inputs[0] == reader->inputs[1])
          continue;
        const bool is_right = reader->inputs[1] == id;
        std::optional<Use>& use = is_transposed == is_right ? uses.plain : uses.transposed;
        if (use) continue;
        use = {{reader->inputs[is_right ? 0 : 1], is_right}, {reader->outputs[0], is_right}};
        claimed_.insert(reader);
      }
    };
    visit(matrices, false);
    for (const Node* reader : readers_[matrices]) {
      if (reader != nullptr && reader->is(op::permute) &&
          are_same({reader->outputs[0], true}, {matrices, false}))
        visit(claim(*reader), true);
    }
    return uses;
  }

  /// Matches the gradient of softmax, p (g - sum(g p)). It also succeeds if the program has none.
  bool match_backward(ValueId p) {
    const Pattern probabilities =
        Pattern::any().where([p](const Match&, ValueId id) { return id == p; });
    const Pattern seed = Pattern::any();
    const Pattern terms = seed * probabilities;
    const Pattern total(op::sum, {terms});
    const Pattern centred = seed - total;
    const Pattern gradient = probabilities * centred;
    std::optional<Match> found;
    for (const Node* reader : readers_[p]) {
      if (reader != nullptr && !found) found = gradient.match(graph_, reader->outputs[0]);
    }
    if (!found) return true;
    for (const Pattern& part : {terms, total, centred, gradient}) claim(found->node(part));
    ValueId g = (*found)[seed];
    ValueId scores = (*found)[gradient];
    const auto [axes, keep_dims] = found->node(total).get<attr::Reduction>();
    if (graph_.type(g) != type_ || axes != Ints{std::ssize(type_.shape) - 1} || !keep_dims)
      return false;

    for (const Link& link : pattern.after_softmax) {
      const Node* node = graph_.producer(g);
      if (node == nullptr) return false;
      const auto through =
          std::ranges::find_if(node->inputs, [&](ValueId id) { return mirrors(node, id, link); });
      if (through == node->inputs.end()) return false;
      claim(*node);
      g = *through;
    }
    const Node* product = made_by(graph_, g, op::matmul);
    if (product == nullptr || !are_same({product->inputs[1], true}, pattern.values)) return false;
    claim(*product);
    pattern.seed = {product->inputs[0], false};

    for (const auto& link : std::views::reverse(pattern.before_softmax)) {
      if (link.kind == Kind::add) continue;
      if (readers_[scores].empty() || !mirrors(readers_[scores][0], scores, link)) return false;
      scores = claim(*readers_[scores][0]);
    }
    const Uses uses = products_of(scores);
    if (uses.plain) pattern.gradients[0] = uses.plain->product;
    if (uses.transposed) pattern.gradients[1] = uses.transposed->product;
    return (!uses.plain || are_same(uses.plain->x, pattern.keys)) &&
           (!uses.transposed || are_same(uses.transposed->x, pattern.queries));
  }

  const Graph& graph_;
  const Readers& readers_;
  const Node& softmax_;
  const Type& type_;
  std::set<const Node*> claimed_;
  std::vector<ValueId> inner_;
};

}  // namespace

std::vector<AttentionPattern> find_attention(const Graph& graph) {
  // A null reader stands for the caller, who reads the results.
  Readers readers(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) readers[input].push_back(&node);
  }
  for (const ValueId output : ir::live_outputs(graph)) readers[output].push_back(nullptr);

  std::vector<AttentionPattern> patterns;
  for (const Node& node : graph.nodes) {
    const Type& type = graph.type(node.outputs[0]);
    if (!node.is(op::softmax) || type.dtype != f32 || !is_static(type.shape) ||
        type.shape.size() > 4)
      continue;
    if (AttentionMatcher matcher(graph, readers, node); matcher.match())
      patterns.push_back(matcher.pattern);
  }
  return patterns;
}

}  // namespace gradcut::passes
