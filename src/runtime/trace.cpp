// The parts of tracing that are not templates.

#include "gradcut/trace.hpp"

#include "autodiff/backprop.hpp"
#include "base/fail.hpp"
#include "gradcut/detail/module_support.hpp"
#include "gradcut/ops.hpp"
#include "ir/graph.hpp"
#include "ops/call_site.hpp"

namespace gradcut::detail {
namespace {

/// The gradients with respect to a function's arguments. Unlike `gradients`, this accepts a result
/// that was made before the arguments, since a function may ignore them.
Values swept(const Value& y, const Values& variables, std::size_t first_op) {
  if (!is_float(y.dtype()))
    fail("grad needs a function that returns floats, not {}", to_string(y.type()));
  return autodiff::backprop(ir::Graph::of(y), {y}, {ones_like(y)}, variables, first_op);
}

}  // namespace

Value declare_input(Program& program, const Input& input) {
  return program.input(input.name, input.dtype, input.shape);
}

Value declare_input(Program& program, const Type& type) {
  return program.input(fmt::format("x{}", ir::Graph::of(program).sources.size()), type.dtype,
                       type.shape);
}

Value declare_input(Program& program, const Tensor& example) {
  if (!example.defined())
    fail("cannot trace with an undefined tensor as input {}", program.inputs().size());
  return declare_input(program, Type{example.dtype(), to_shape(example.sizes())});
}

Values declare_input(Program& program, const std::vector<Tensor>& examples) {
  Values values;
  values.reserve(examples.size());
  for (const Tensor& example : examples) values.push_back(declare_input(program, example));
  return values;
}

void declare_module(Program& program, const Revision& module) {
  notes_of(program).arguments.push_back(module.identity());
}

void Signature::add(const Tensor& tensor) {
  add_bytes(static_cast<char>(tensor.dtype()), tensor.sizes().begin(),
            tensor.rank() * sizeof(std::int64_t));
  tensors.push_back(tensor);
}

void Signature::add(const std::vector<Tensor>& list) {
  key += '[';
  for (const Tensor& tensor : list) add(tensor);
  key += ']';
}

void Signature::add_bytes(char kind, const void* bytes, std::size_t count) {
  key += kind;
  key += std::to_string(count) + ':';
  key.append(static_cast<const char*>(bytes), count);
}

Tree<Value> to_tree(const Value& value) { return value; }
Tree<Value> to_tree(const Values& values) {
  return Tree<Value>::list({values.begin(), values.end()});
}
Tree<Value> to_tree(const NamedValues& values) {
  return Tree<Value>::map({values.begin(), values.end()});
}

void declare_outputs(Program& program, const Tree<Value>& outputs) {
  if (outputs.is_map()) {
    for (const auto& [name, entry] : outputs.entries()) program.output(name, entry);
    return;
  }
  std::string name = "y";
  if (outputs.is_leaf()) {
    const ir::Graph& graph = ir::Graph::of(program);
    const ir::ValueInfo& value = graph.values[graph.id(outputs.leaf())];
    if (value.named && value.source == ir::none && !value.name.ends_with(".grad"))
      name = value.name;
  }
  program.output(name, outputs);
}

Tensor from_tree(const Tree<Tensor>& tree, std::type_identity<Value> /*kind*/) {
  return tree.is_absent() ? Tensor() : tree.leaf();
}

std::vector<Tensor> from_tree(const Tree<Tensor>& tree, std::type_identity<Values> /*kind*/) {
  std::vector<Tensor> tensors;
  for (const Tree<Tensor>& item : tree.items())
    tensors.push_back(from_tree(item, std::type_identity<Value>()));
  return tensors;
}

std::map<std::string, Tensor> from_tree(const Tree<Tensor>& tree,
                                        std::type_identity<NamedValues> /*kind*/) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, entry] : tree.entries())
    tensors[name] = from_tree(entry, std::type_identity<Value>());
  return tensors;
}

Value as_variable(const Value& x) { return ops::emit(op::identity, {x}); }

Values as_variable(const Values& xs) {
  Values variables = xs;
  for (Value& x : variables) x = as_variable(x);
  return variables;
}

std::size_t ops_in(const Value* value) {
  const ir::Graph* graph =
      value != nullptr && value->defined() ? &ir::Graph::of(*value) : ir::current_graph();
  return graph == nullptr ? 0 : graph->nodes.size();
}

Value gradient_for(const Value& y, const Value& x, std::size_t first_op) {
  return gradient_for(y, Values{x}, first_op)[0];
}
Values gradient_for(const Value& y, const Values& xs, std::size_t /*first_op*/) {
  for (const Value& x : xs) {
    if (!is_float(x.dtype()))
      fail("grad needs floats to differentiate for, not {}", to_string(x.type()));
  }
  Values found = swept(y, xs, 0);
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (!found[i].defined()) found[i] = zeros_like(xs[i]);
  }
  return found;
}

NamedValues gradient_for(const Value& y, const NamedValues& xs, std::size_t first_op) {
  Values variables;
  for (const auto& entry : xs) variables.push_back(entry.second);
  const Values found = swept(y, variables, first_op);
  NamedValues named;
  auto next = found.begin();
  for (const auto& entry : xs) {
    if (const Value& gradient = *next++; gradient.defined()) named[entry.first] = gradient;
  }
  return named;
}

}  // namespace gradcut::detail
