// Exporters spell out layers that their opset has no operator for. Differentiating those piece by
// piece would take three times the steps, and save more.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "gradcut/functional.hpp"
#include "ir/blocks.hpp"
#include "ir/rewrite.hpp"
#include "ir/match.hpp"
#include "passes/standard.hpp"

namespace gradcut::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::none;
using ir::ValueId;

/// Each function gives `none` where its pattern is not there, and takes that too.
class Recogniser {
 public:
  explicit Recogniser(Graph& graph) : graph_(graph) {}

  Values operator()(const Node& node) const {
    if ((!node.is("mul") && !node.is("div")) || graph_.type(node.outputs[0]).dtype != f32)
      return {};
    const Value found = node.is("mul") && gelu_operand(node) != none
                            ? gelu(graph_.handle(gelu_operand(node)))
                            : norm(node);
    return found.defined() ? Values{found} : Values{};
  }

 private:
  /// Beneath the ops that only give it another name.
  ValueId bare(ValueId id) const {
    while (const Node* identity = made_by(graph_, id, "identity")) id = identity->inputs[0];
    return id;
  }

  ValueId operand(ValueId id, std::string_view op, std::size_t index) const {
    const Node* node = id == none ? nullptr : made_by(graph_, id, op);
    return node == nullptr ? none : bare(node->inputs[index]);
  }

  std::optional<double> scalar(ValueId id) const {
    return id != none && graph_.type(id).shape.empty() ? number_in(graph_, id) : std::nullopt;
  }
  bool is(ValueId id, double number) const {
    return std::abs(scalar(id).value_or(NAN) - number) <= 2e-7 * number;
  }

  /// The x of x op number, or of number op x if the op commutes.
  ValueId beside(ValueId id, std::string_view op, double number) const {
    if (is(operand(id, op, 1), number)) return operand(id, op, 0);
    return (op == "add" || op == "mul") && is(operand(id, op, 0), number) ? operand(id, op, 1)
                                                                          : none;
  }

  /// The x of x (1 + erf(x / sqrt 2)) / 2, with the three factors in any order.
  ValueId gelu_operand(const Node& product) const {
    for (std::size_t i = 0; i < 2; ++i) {
      std::array factors{operand(bare(product.inputs[i]), "mul", 0),
                         operand(bare(product.inputs[i]), "mul", 1), bare(product.inputs[1 - i])};
      std::ranges::sort(factors);
      do {
        const ValueId scaled = operand(beside(factors[1], "add", 1), "erf", 0);
        if (factors[0] != none && is(factors[2], 0.5) &&
            (beside(scaled, "div", std::numbers::sqrt2) == factors[0] ||
             beside(scaled, "mul", std::numbers::sqrt2 / 2) == factors[0]))
          return factors[0];
      } while (std::ranges::next_permutation(factors).found);
    }
    return none;
  }

  /// The x of its mean along the last dim, which is kept.
  ValueId averaged(ValueId id) const {
    const ValueId total = operand(id, "div", 0);
    const ValueId x = operand(total, "sum", 0);
    if (x == none) return none;
    const Shape& shape = graph_.type(x).shape;
    const Ints last{std::ssize(shape) - 1};
    const Attributes& attributes = graph_.producer(total)->attributes;
    if (attributes.get<Ints>("axes") != last || !attributes.get<bool>("keep_dims")) return none;
    const ValueId count = operand(id, "div", 1);
    const ValueId size = operand(count, "cast", 0);
    const bool is_length = operand(size, "size", 0) == x
                               ? graph_.producer(size)->attributes.get<Ints>("axes") == last
                               : shape.back().is_static() &&
                                     scalar(size == none ? count : size) == shape.back().size();
    return is_length ? x : none;
  }

  /// c / sqrt(mean(c^2) + epsilon), where c is centred for a layer norm. Undefined if it is not
  /// that.
  Value norm(const Node& node) const {
    for (std::size_t i = 0; i < (node.is("mul") ? 2 : 1); ++i) {
      const ValueId centred = bare(node.inputs[i]);
      ValueId root = bare(node.inputs[1 - i]);
      if (node.is("mul")) root = is(operand(root, "div", 0), 1) ? operand(root, "div", 1) : none;
      const ValueId padded = operand(root, "sqrt", 0);
      const ValueId square = averaged(operand(padded, "add", 0));
      const std::optional<double> epsilon = scalar(operand(padded, "add", 1));
      const bool squares =
          beside(square, "pow", 2) == centred ||
          (operand(square, "mul", 0) == centred && operand(square, "mul", 1) == centred);
      if (!squares || !epsilon || !(*epsilon >= 0)) continue;
      const ValueId x = operand(centred, "sub", 0);
      if (x != none && averaged(operand(centred, "sub", 1)) == x)
        return layer_norm(graph_.handle(x), {}, {}, {.epsilon = *epsilon});
      return rms_norm(graph_.handle(centred), {}, {.epsilon = *epsilon});
    }
    return {};
  }

  Graph& graph_;
};

}  // namespace

bool recognise_layers(Graph& graph) {
  const Recogniser recogniser(graph);
  const bool changed = ir::rewrite(graph, [&](Node& node) {
    if (node.op->kind == ir::OpKind::control) {
      ir::edit_blocks(node, [](const std::string& /*name*/, Program& block) {
        recognise_layers(Graph::of(block));
      });
    }
    return recogniser(node);
  });
  if (changed) ir::remove_dead_nodes(graph);
  return changed;
}

}  // namespace gradcut::passes
