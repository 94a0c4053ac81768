// Small ONNX models, for tests.
#pragma once

#include "support/support.hpp"

namespace onnx = gc::onnx;
using onnx::make_attribute;
using onnx::make_node;
using Named = std::vector<std::pair<std::string, gc::Tensor>>;

/// The outputs have no declared types.
onnx::Graph graph_of(std::vector<onnx::Node> nodes, const std::vector<gc::Input>& inputs,
                     const Names& outputs, const Named& initialisers = {});
onnx::Model model_of(std::vector<onnx::Node> nodes, const std::vector<gc::Input>& inputs,
                     const Names& outputs, const Named& initialisers = {}, std::int64_t opset = 18);
/// One node on the inputs x0, x1... An undefined tensor is an input that is left out.
onnx::Model node_model(const std::string& op, const Tensors& inputs,
                       std::vector<onnx::Attribute> attributes = {}, std::int64_t opset = 18);
gc::Tensor run_node(const std::string& op, const Tensors& inputs,
                    std::vector<onnx::Attribute> attributes = {}, std::int64_t opset = 18);
gc::Function function_of(const onnx::Model& model, const onnx::ImportOptions& options = {});
