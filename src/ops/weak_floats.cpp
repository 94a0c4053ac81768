#include "ops/weak_floats.hpp"

#include <algorithm>
#include <set>

namespace gradcut::ops {
namespace {

using ir::Graph;
using ir::ValueId;

bool is_weak_f32(const Graph& graph, ValueId id) {
  return graph.type(id).dtype == f32 && graph.builder.weak_floats.contains(id);
}

/// The weakly typed float32 values that `root` is made from, and that have no float64 form yet. An
/// operand's id is less than its result's, so the set is in an order in which they can be computed.
std::set<ValueId> to_widen(const Graph& graph, ValueId root) {
  std::set<ValueId> found;
  std::vector<ValueId> pending{root};
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (!is_weak_f32(graph, id)) continue;
    const ir::WeakFloat& weak = graph.builder.weak_floats.at(id);
    // A float64 form that was made inside a block no longer exists once the block has ended.
    if (weak.widened != ir::none && graph.is_defined(weak.widened)) continue;
    if (found.insert(id).second)
      pending.insert(pending.end(), weak.recipe.inputs.begin(), weak.recipe.inputs.end());
  }
  return found;
}

Value computed_in_f64(const CallSite& site, ValueId id) {
  const Graph& graph = site.graph();
  const ir::Node recipe = graph.builder.weak_floats.at(id).recipe;  // emitting may move it
  Values operands;
  for (const ValueId input : recipe.inputs) {
    const bool is_widened = is_weak_f32(graph, input);
    operands.push_back(
        graph.handle(is_widened ? graph.builder.weak_floats.at(input).widened : input));
  }
  const auto output = std::ranges::find(recipe.outputs, id);
  const Values results = site.emit_record(*recipe.op, operands, recipe.attributes);
  return results[output == recipe.outputs.end() ? 0 : output - recipe.outputs.begin()];
}

}  // namespace

bool is_weak(const Value& value) {
  const Graph& graph = Graph::of(value);
  return graph.builder.weak_floats.contains(graph.id(value));
}

bool gives_weak_floats(const Graph& graph, const ir::Node& node) {
  if (graph.builder.weak_floats.empty() || node.op->custom || node.is(op::identity)) return false;
  // An op that names a dtype or holds a block would not follow its operands to float64.
  const auto fixes_dtype = [](const auto& entry) {
    return std::holds_alternative<DType>(entry.second) ||
           std::holds_alternative<Block>(entry.second);
  };
  if (std::ranges::any_of(node.attributes, fixes_dtype)) return false;
  std::optional<DType> dtype;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (!is_float(graph.type(input).dtype) || !node.reads(i)) continue;
    if (!graph.builder.weak_floats.contains(input)) return false;
    dtype = graph.type(input).dtype;
  }
  return dtype && std::ranges::all_of(node.outputs, [&](ValueId output) {
           return graph.type(output).dtype == dtype || !is_float(graph.type(output).dtype);
         });
}

void mark_weak(const Value& value, ir::Node recipe) {
  Graph& graph = Graph::of(value);
  graph.builder.weak_floats.insert_or_assign(graph.id(value), ir::WeakFloat{std::move(recipe)});
}

void inherit_weakness(const Value& copy, const Value& original) {
  const Graph& graph = Graph::of(original);
  if (is_weak(original)) mark_weak(copy, graph.builder.weak_floats.at(graph.id(original)).recipe);
}

Value widened(const CallSite& site, const Value& value) {
  Graph& graph = site.graph();
  const ValueId root = graph.id(value);
  for (const ValueId id : to_widen(graph, root)) {
    const ValueId wide = graph.id(computed_in_f64(site, id));
    graph.builder.weak_floats.at(id).widened = wide;
  }
  Value wide = graph.handle(graph.builder.weak_floats.at(root).widened);
  if (graph.constant(root) != nullptr) return wide;
  // The float32 form is never computed, but this keeps a gradient path to it.
  return site.emit(op::straight_through, {wide, site.emit(op::cast, {value}, {.to = f64})});
}

}  // namespace gradcut::ops
