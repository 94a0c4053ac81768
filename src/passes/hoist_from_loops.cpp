// Loop-invariant code motion for scans. Each rule moves a computation out of a scan, and adds the
// operands or outputs that this needs. Trimming then drops what the scan no longer uses.
#include <algorithm>

#include "base/dims.hpp"
#include "gradcut/ops.hpp"
#include "ir/cost.hpp"
#include "ir/match.hpp"
#include "ir/rewrite.hpp"
#include "ops/control.hpp"
#include "passes/standard.hpp"

namespace gradcut::passes {
namespace {

using ir::Graph;
using ir::Match;
using ir::Node;
using ir::none;
using ir::Pattern;
using ir::ValueId;

class Hoister {
 public:
  Hoister(Graph& graph, const Node& scan)
      : graph_(graph),
        scan_(scan),
        loop_(scan.attributes),
        program_(std::make_shared<Program>(*scan.get<attr::Body>().body)),
        body_(Graph::of(*program_)),
        operands_(scan.inputs),
        iterations_(loop_.sequences > 0 ? graph.type(scan.inputs[loop_.carries]).shape[0]
                                        : scan.get<attr::Scan>().length[0]) {}

  /// Returns the new outputs, or nothing if the scan is unchanged.
  Values run() {
    if (!iterations_.is_static() || iterations_.size() < 2) return {};
    simplify(body_);
    ir::remove_dead_nodes(body_);
    const std::vector<std::uint32_t> uses = ir::use_counts(body_);
    for (std::size_t carry = 0; carry < loop_.carries; ++carry) take_out_product(carry, uses);
    if (!take_out_invariants() && totals_.empty()) return {};
    ir::remove_dead_nodes(body_);

    Attributes attributes = scan_.attributes;
    attr::set(attributes, attr::Body{program_});
    Values outputs = graph_.handles(graph_.emit(*scan_.op, operands_, attributes));
    for (const auto& [carry, left, right] : totals_) {
      const auto all_iterations = [&](const Stacked& items) {
        return flatten(
            items.is_operand ? graph_.handle(operands_[items.index]) : outputs[items.index], 0, 1);
      };
      const Value rows = transpose(all_iterations(left));
      outputs[carry] = graph_.handle(operands_[carry]) + matmul(rows, all_iterations(right));
    }
    outputs.resize(scan_.outputs.size());
    return outputs;
  }

 private:
  /// A value stacked over all iterations: one of the scan's sequences, or one of its outputs.
  struct Stacked {
    bool is_operand;
    std::size_t index;
  };
  /// A carry that is the sum of left^T right.
  struct Total {
    std::size_t carry;
    Stacked left;
    Stacked right;
  };

  Stacked stacked(ValueId id) {
    const std::uint32_t source = body_.values[id].source;
    if (source != none && source >= loop_.carries && !loop_.is_capture(source))
      return {true, source};
    body_.results.push_back({body_.emit(op::identity, {id})[0]});
    return {false, body_.results.size() - 1};
  }

  /// A carry that only accumulates matmuls of small depth becomes one deep matmul after the scan.
  void take_out_product(std::size_t carry, const std::vector<std::uint32_t>& uses) {
    constexpr std::int64_t deep_enough = 128;
    constexpr double most_bytes = 64 << 20;
    const ValueId total = body_.sources[carry].value;
    const ValueId next = body_.results[carry].value;
    const Pattern sum_so_far =
        Pattern::any().where([=](const Match&, ValueId id) { return id == total; });
    const Pattern first = Pattern::any();
    const Pattern transposed(op::permute, {first});
    const Pattern product(op::matmul, {transposed, Pattern::any()});
    const std::optional<Match> found = (sum_so_far + product).match(body_, next);
    const Type& type = body_.type(total);
    if (!found || found->node(next).origin->sweep == 0 || uses[total] != 1 || uses[next] != 1 ||
        body_.type((*found)[product]) != type || type.shape.size() != 2)
      return;
    const ValueId left = (*found)[first];
    const ValueId right = found->node(product).inputs[1];
    const double bytes =
        static_cast<double>(iterations_.size()) *
        (ir::estimated_bytes(body_.type(left)) + ir::estimated_bytes(body_.type(right)));
    if (!is_static(body_.type(right).shape) || body_.type(right).shape[0].size() >= deep_enough ||
        bytes > most_bytes)
      return;
    const Stacked rows = stacked(left);
    totals_.push_back({carry, rows, stacked(right)});
  }

  /// The value of the outer graph that equals a loop-invariant value of the body.
  ValueId outside(ValueId id, std::vector<ValueId>& known) {
    if (known[id] != none) return known[id];
    const Node* node = body_.producer(id);
    if (node == nullptr) return operands_[body_.values[id].source];
    std::vector<ValueId> inputs;
    inputs.reserve(node->inputs.size());
    for (const ValueId input : node->inputs) inputs.push_back(outside(input, known));
    const std::vector<ValueId> outputs = graph_.emit(*node->op, inputs, node->attributes);
    for (std::size_t i = 0; i < outputs.size(); ++i) known[node->outputs[i]] = outputs[i];
    return known[id];
  }

  bool take_out_invariants() {
    std::vector<bool> is_invariant(body_.values.size());
    for (std::size_t i = 0; i < body_.sources.size(); ++i)
      is_invariant[body_.sources[i].value] = loop_.is_capture(i);
    std::vector<ValueId> known(body_.values.size(), none);
    std::vector<ValueId> captures(body_.values.size(), none);
    for (const Node& node : body_.nodes) {
      if (node.op->can_fail || node.is(op::random_key) ||
          !std::ranges::all_of(node.inputs, [&](ValueId id) { return is_invariant[id]; }))
        continue;
      for (const ValueId output : node.outputs) {
        is_invariant[output] = true;
        if (node.op->kind == ir::OpKind::view || node.op->kind == ir::OpKind::given) continue;
        operands_.push_back(outside(output, known));
        captures[output] =
            body_.add_source(body_.free_name("invariant"), Type(body_.type(output)), {});
      }
    }
    return ir::rewrite(body_, [&](const Node& node) {
      Values replacements;
      for (const ValueId output : node.outputs) {
        if (captures[output] != none) replacements.push_back(body_.handle(captures[output]));
      }
      return replacements;
    });
  }

  Graph& graph_;
  const Node& scan_;
  ops::Loop loop_;
  std::shared_ptr<Program> program_;
  Graph& body_;
  std::vector<ValueId> operands_;
  Dim iterations_;
  std::vector<Total> totals_;
};

}  // namespace

bool hoist_from_loops(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.is(op::scan); }))
    return false;
  const bool changed = ir::rewrite(graph, [&](const Node& node) {
    return node.is(op::scan) ? Hoister(graph, node).run() : Values();
  });
  if (changed) ir::remove_dead_nodes(graph);
  return changed;
}

}  // namespace gradcut::passes
