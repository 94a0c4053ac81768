// Computes a value at import time by running its ops, for values that have no formula.

#include "onnx/import/partial_evaluator.hpp"

#include <algorithm>
#include "base/dims.hpp"
#include "base/storage.hpp"
#include "gradcut/function.hpp"
#include "ir/rewrite.hpp"
#include "ir/subgraph.hpp"
#include "ops/call_site.hpp"

namespace gradcut::onnx {

Shape PartialEvaluator::dims(const Value& value) {
  if (std::optional<Shape> found = formulas(value)) return *std::move(found);
  const Ints numbers = tensor(value).to_vector<std::int64_t>();
  return {numbers.begin(), numbers.end()};
}

Tensor PartialEvaluator::argument(ir::Source& source, bool is_read, const Value& wanted) {
  const std::string& name = graph_.name(source.value);
  const Type& type = graph_.type(source.value);
  if (!is_read) {
    if (is_static(type.shape)) return hollow(type.dtype, to_sizes(type.shape), {});
    fail(
        "it needs {}, which depends on the dims of {} in a way that has no formula: import the "
        "model with numbers for its dims, or with example inputs",
        printable(wanted.name()), ops::describe(graph_.handle(source.value)));
  }
  const auto example = examples_.find(name);
  if (example == examples_.end())
    fail(
        "a shape depends on the elements of the input {}: import the model with an example of that",
        printable(name));
  return source.tensor = example->second.to(type.dtype).clone();
}

Tensor PartialEvaluator::from_formulas(const Value& value) {
  const std::optional<Elements>& found = elements(graph_.id(value));
  if (!found) return {};
  std::vector<double> numbers;
  for (const auto& [top, bottom] : *found) {
    if (!top.is_static()) return {};
    numbers.push_back(static_cast<double>(top.size()) / static_cast<double>(bottom));
  }
  return gradcut::tensor(numbers).reshape(to_sizes(value.shape())).to(value.dtype());
}

Tensor PartialEvaluator::tensor(const Value& value) {
  if (Tensor constant = value.known(); constant.defined()) return constant;
  const ir::ValueId id = graph_.id(value);
  const std::vector<bool> needed = ir::ancestors(graph_, {id});
  std::vector<bool> is_used(graph_.values.size());
  std::vector<bool> is_read(graph_.values.size());
  is_used[id] = is_read[id] = true;
  std::set<std::string> symbols;
  for (std::size_t index = needed.size(); index-- > 0;) {
    if (!needed[index]) continue;
    const ir::Node& node = graph_.nodes[index];
    if (node.is(op::random_key) || (node.is(op::stop_gradient) && node.inputs.empty()))
      fail("it needs {}, which changes between iterations or between calls",
           printable(value.name()));
    const bool runs =
        std::ranges::any_of(node.outputs, [&](ir::ValueId output) { return is_read[output]; });
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      is_used[node.inputs[i]] = true;
      if (runs && node.reads(i)) is_read[node.inputs[i]] = true;
    }
    for (const auto& entry : node.attributes) {
      if (const Shape* shape = std::get_if<Shape>(&entry.second))
        std::ranges::for_each(*shape, [&](const Dim& dim) { collect_symbols(dim, symbols); });
    }
  }
  if (!symbols.empty()) {
    // The value may use only the static dims of a shape that also has symbols.
    if (Tensor numbers = from_formulas(value); numbers.defined()) return numbers;
    fail(
        "it needs {}, which depends on the dim {} in a way that has no formula: import the model "
        "with numbers for its dims, or with example inputs",
        printable(value.name()), join(symbols, " or ", printable));
  }

  ir::Subgraph excerpt(graph_, Part::plain);
  std::vector<Tensor> arguments;
  for (ir::Source& source : graph_.sources) {
    if (!is_used[source.value]) continue;
    if (!source.is_state()) arguments.push_back(argument(source, is_read[source.value], value));
    excerpt.add(source);
  }
  for (std::size_t index = 0; index < needed.size(); ++index) {
    if (needed[index]) excerpt.add(graph_.nodes[index]);
  }
  excerpt.add(ir::Result{id});
  return Function(excerpt.finish()).run(arguments)[0];
}

}  // namespace gradcut::onnx
