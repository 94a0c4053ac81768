#include "onnx/export/emitter.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/storage.hpp"
#include "onnx/import/preflight.hpp"
#include "onnx/model/walk.hpp"

namespace gradcut::onnx::exporting {

std::string Emitter::fresh_name(const std::string& op) {
  for (;;) {
    std::string name = fmt::format("{}_{}", op, context.count++);
    if (!context.taken.contains(name)) return name;
  }
}

Terms Emitter::append(Node node, const std::vector<DType>& outputs, const std::string& key) {
  if (const auto* earlier = key.empty() ? nullptr : look_up(&Emitter::written_, key)) {
    node.outputs = *earlier;
  } else {
    for (std::size_t i = 0; i < outputs.size(); ++i) node.outputs.push_back(fresh_name(node.op));
    node.name = context.path + node.outputs[0];
    if (!key.empty()) written_[key] = node.outputs;
    graph_.nodes.push_back(node);
  }
  Terms terms;
  terms.reserve(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    terms.push_back({node.outputs[i], outputs[i], this});
  return terms;
}

Terms Emitter::node(const std::string& op, const Terms& inputs, const NodeAttributes& attributes,
                    const std::vector<DType>& outputs) {
  Node node;
  node.op = op;
  std::string key = fmt::format("{} {}", op, outputs.size());
  for (const Term& input : inputs) key += " " + printable(node.inputs.emplace_back(input.name));
  bool has_graph = false;
  for (const auto& entry : attributes) {
    const Attribute& attribute = node.attributes.emplace_back(std::visit(
        [&](const auto& value) { return make_attribute(entry.first, value); }, entry.second));
    const auto text = [](const auto& item) { return fmt::format("{}", item); };
    key += fmt::format(";{}={}{}{}", attribute.name, join(attribute.integers, ",", text),
                       join(attribute.reals, ",", text), join(attribute.strings));
    has_graph |= !attribute.graphs.empty();
  }
  return append(std::move(node), outputs, has_graph ? "" : key);
}

Term Emitter::op(const std::string& op, const Terms& inputs, const NodeAttributes& attributes,
                 std::optional<DType> dtype) {
  return node(op, inputs, attributes, {dtype.value_or(inputs[0].dtype)})[0];
}

Term Emitter::constant(const Tensor& tensor) {
  constexpr std::int64_t most_shared = 16;
  Node node;
  node.op = "Constant";
  node.attributes = {make_attribute("value", tensor)};
  return append(std::move(node), {tensor.dtype()},
                tensor.count() > most_shared ? "" : type_text(tensor) + to_bytes(tensor))[0];
}

Term Emitter::transposed(const Term& x, const Ints& order) {
  auto [source, combined] = std::pair(x, order);
  if (const auto* earlier = look_up(&Emitter::transposes_, x.name)) {
    source = {earlier->first.name, x.dtype, this};
    for (std::int64_t& axis : combined) axis = earlier->second[axis];
  }
  if (std::ranges::is_sorted(combined)) return source;
  Term result = op("Transpose", {source}, {{"perm", combined}});
  transposes_[result.name] = {source, combined};
  return result;
}

Term Emitter::input(const Type& type) {
  const std::string name = fresh_name("input");
  input(name, type);
  return {name, type.dtype, this};
}

void Emitter::input(const std::string& name, const Type& type) {
  graph_.inputs.push_back(make_value_info(name, type.dtype, type.shape));
}

void Emitter::output(const Term& value, const Type& type, const std::string& name) {
  const auto own = context.renamed.find(value.name);
  std::string result = own == context.renamed.end() ? value.name : own->second;
  if (result != name) {
    Node node;
    node.op = "Identity";
    node.inputs = {value.name};
    result = append(std::move(node), {type.dtype}, "")[0].name;
    if (!name.empty()) result = context.renamed[result] = name;
  }
  graph_.outputs.push_back(make_value_info(result, type.dtype, type.shape));
}

Graph Emitter::finish(const std::string& name) {
  graph_.name = outer_ == nullptr ? name : fresh_name(name);
  const auto rename = [&](std::string& value) {
    if (const auto own = context.renamed.find(value); own != context.renamed.end())
      value = own->second;
  };
  if (outer_ == nullptr) {
    walk(graph_, [&](Node& node) {
      std::ranges::for_each(node.inputs, rename);
      std::ranges::for_each(node.outputs, rename);
    });
  }
  const NodeList needed = needed_nodes(graph_.nodes, names_of(graph_.outputs));
  std::vector<Node> kept;
  kept.reserve(needed.size());
  for (const Node* node : needed)
    kept.push_back(std::move(graph_.nodes[node - graph_.nodes.data()]));
  graph_.nodes = std::move(kept);
  return std::move(graph_);
}

}  // namespace gradcut::onnx::exporting
