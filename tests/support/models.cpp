#include "support/models.hpp"

onnx::Graph graph_of(std::vector<onnx::Node> nodes, const std::vector<gc::Input>& inputs,
                     const Names& outputs, const Named& initialisers) {
  onnx::Graph graph;
  graph.name = "test";
  graph.nodes = std::move(nodes);
  for (const gc::Input& input : inputs)
    graph.inputs.push_back(onnx::make_value_info(input.name, input.dtype, input.shape));
  for (const std::string& name : outputs) graph.outputs.push_back(onnx::make_value_info(name, {}));
  for (const auto& [name, tensor] : initialisers)
    graph.initialisers.push_back(onnx::make_tensor(name, tensor));
  return graph;
}

onnx::Model model_of(std::vector<onnx::Node> nodes, const std::vector<gc::Input>& inputs,
                     const Names& outputs, const Named& initialisers, std::int64_t opset) {
  return onnx::make_model(graph_of(std::move(nodes), inputs, outputs, initialisers), {{"", opset}});
}

onnx::Model node_model(const std::string& op, const Tensors& inputs,
                       std::vector<onnx::Attribute> attributes, std::int64_t opset) {
  Names names;
  std::vector<gc::Input> declared;
  for (const gc::Tensor& input : inputs) {
    names.push_back(input.defined() ? "x" + std::to_string(declared.size()) : "");
    if (input.defined())
      declared.push_back({names.back(), input.dtype(), gc::to_shape(input.sizes())});
  }
  return model_of({make_node(op, names, {"y"}, std::move(attributes))}, declared, {"y"}, {}, opset);
}

gc::Tensor run_node(const std::string& op, const Tensors& inputs,
                    std::vector<onnx::Attribute> attributes, std::int64_t opset) {
  onnx::ImportOptions options;
  for (const gc::Tensor& input : inputs) {
    if (input.defined())
      options.examples.emplace("x" + std::to_string(options.examples.size()), input);
  }
  return function_of(node_model(op, inputs, std::move(attributes), opset), options)
      .run(options.examples)[0];
}

gc::Function function_of(const onnx::Model& model, const onnx::ImportOptions& options) {
  return gc::Function(onnx::import_model(model, options).program);
}
