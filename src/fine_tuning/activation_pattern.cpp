#include "fine_tuning/activation_pattern.hpp"

#include <cmath>

#include "ir/match.hpp"

namespace gradcut::fine_tuning {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;
using Kind = Activation::Kind;

/// Each step looks through casts, which an importer puts around the ops of 16-bit floats.
class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  std::optional<Activation> operator()(const Node& node) const {
    if (node.is("sigmoid")) return Activation{Kind::sigmoid, node.inputs[0]};
    if (node.is("softmax") || node.is("log_softmax"))
      return Activation{node.is("softmax") ? Kind::softmax : Kind::log_softmax, node.inputs[0],
                        std::ssize(graph_.type(node.inputs[0]).shape) - 1};
    if (node.is("where")) return guarded_softmax(node);
    if (!node.is("div")) return std::nullopt;
    return is(node.inputs[0], 1) ? logistic(node) : normalised_exponential(node);
  }

 private:
  ValueId bare(ValueId id) const {
    for (const Node* node = graph_.producer(id);
         node != nullptr && (node->is("cast") || node->is("identity")) &&
         is_float(graph_.type(id).dtype);
         node = graph_.producer(id))
      id = node->inputs[0];
    return id;
  }
  const Node* made_by(ValueId id, std::string_view op) const {
    return ir::made_by(graph_, bare(id), op);
  }
  bool is(ValueId id, double number) const { return ir::number_in(graph_, bare(id)) == number; }

  /// Our exporter replaces the NaNs of a row that is all minus infinity.
  std::optional<Activation> guarded_softmax(const Node& choice) const {
    const Node* is_masked = made_by(choice.inputs[0], "equal");
    const Node* softmax = made_by(choice.inputs[2], "softmax");
    if (softmax == nullptr) softmax = made_by(choice.inputs[2], "log_softmax");
    if (is_masked == nullptr || softmax == nullptr || !is(is_masked->inputs[1], -HUGE_VAL))
      return std::nullopt;
    return (*this)(*softmax);
  }

  /// 1 / (1 + exp(x))
  std::optional<Activation> logistic(const Node& quotient) const {
    const Node* sum = made_by(quotient.inputs[1], "add");
    for (std::size_t i = 0; sum != nullptr && i < 2; ++i) {
      const Node* power = made_by(sum->inputs[i], "exp");
      if (power != nullptr && is(sum->inputs[1 - i], 1) &&
          graph_.type(power->inputs[0]).shape == graph_.type(quotient.outputs[0]).shape)
        return Activation{.kind = Kind::sigmoid, .operand = power->inputs[0], .negates = true};
    }
    return std::nullopt;
  }

  /// exp(x) / sum(exp(x)), where the two may be one value or two.
  std::optional<Activation> normalised_exponential(const Node& quotient) const {
    const Node* power = made_by(quotient.inputs[0], "exp");
    const Node* sum = made_by(quotient.inputs[1], "sum");
    const Node* term = sum == nullptr ? nullptr : made_by(sum->inputs[0], "exp");
    if (power == nullptr || term == nullptr || bare(term->inputs[0]) != bare(power->inputs[0]))
      return std::nullopt;
    const Ints& axes = sum->attributes.get<Ints>("axes");
    if (axes.size() != 1 || !sum->attributes.get<bool>("keep_dims")) return std::nullopt;
    return Activation{Kind::softmax, unshifted(power->inputs[0], axes), axes[0]};
  }

  /// The x of x - max(x), which has the same softmax.
  ValueId unshifted(ValueId id, const Ints& axes) const {
    const Node* difference = made_by(id, "sub");
    const Node* most = difference == nullptr ? nullptr : made_by(difference->inputs[1], "max");
    const bool is_shift = most != nullptr && bare(most->inputs[0]) == bare(difference->inputs[0]) &&
                          most->attributes.get<Ints>("axes") == axes &&
                          most->attributes.get<bool>("keep_dims");
    return is_shift ? difference->inputs[0] : id;
  }

  const Graph& graph_;
};

}  // namespace

std::optional<Activation> activation_of(const Graph& graph, const Node& node) {
  return Matcher(graph)(node);
}

}  // namespace gradcut::fine_tuning
