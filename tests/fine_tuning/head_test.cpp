// Where a new head goes, in an ONNX graph and in a program.
#include <algorithm>

#include "support/support.hpp"

namespace {

namespace onnx = gc::onnx;
using onnx::make_node;

/// x f32[batch,4] goes through `body` to `features`, 6 wide, and a layer of that name gives `z`,
/// 3 wide, which `last` takes.
onnx::Model network(const std::string& layer, const std::string& last, const std::string& output) {
  gc::Random random(0);
  onnx::Model model = onnx::make_model(
      onnx::make_graph(
          "g",
          {make_node("MatMul", {"x", "body.weight"}, {"h"}, {}, "/body/MatMul"),
           make_node("Tanh", {"h"}, {"features"}),
           make_node("MatMul", {"features", layer + ".weight"}, {"product"}, {},
                     "/" + layer + "/MatMul"),
           make_node("Add", {layer + ".bias", "product"}, {"z"}), make_node(last, {"z"}, {output})},
          {onnx::make_value_info("x", gc::f32, {"batch", 4})},
          {onnx::make_value_info(output, gc::f32, {"batch", 3})},
          {onnx::make_tensor("body.weight", random.normal({4, 6})),
           onnx::make_tensor(layer + ".weight", random.normal({6, 3})),
           onnx::make_tensor(layer + ".bias", random.normal({3}))}),
      {{"", 11}});
  model.metadata.push_back({"license", "MIT"});
  return model;
}

/// The file with a head, as a program. Its program with a head must compute the same.
gc::Program with_head(onnx::Model model, const gc::HeadOptions& options, const gc::Batch& inputs) {
  gc::Program program = onnx::import_model(model).program;
  const std::int64_t opset = model.opsets[0].version;
  gc::add_head(program, options);
  gc::add_head(model, options);
  CHECK(model.opsets[0].version == opset);
  gc::Program result = onnx::import_model(model).program;
  CHECK(std::ranges::is_permutation(names_of(result.parameters()), names_of(program.parameters())));
  CHECK(model.graph.initialisers.size() == result.parameters().size());
  CHECK(names_of(result.outputs()) == names_of(program.outputs()));
  CHECK(distance(gc::Function(result).eval(inputs)[0], gc::Function(program).eval(inputs)[0]) <
        1e-6);
  return result;
}

gc::Program with_head(const onnx::Model& model, const gc::HeadOptions& options) {
  return with_head(model, options, {{"x", gc::Random(1).normal({2, 4})}});
}

}  // namespace

TEST_CASE("a head replaces the last layer of a classifier, which any one sign shows") {
  for (const onnx::Model& model :
       {network("last", "Softmax", "y"), network("last", "LogSoftmax", "y"),
        network("last", "Identity", "logits"), network("last", "Sigmoid", "class_Scores"),
        network("fc", "Identity", "y"), network("fc2", "Flatten", "y"),
        network("classifier.6", "Identity", "y"), network("lm_head", "Identity", "y"),
        network("head", "Identity", "logits")}) {
    const gc::Program program = with_head(model, {.outputs = 5});
    CHECK(names_of(program.parameters()) == Names{"body.weight", "head.weight", "head.bias"});
    CHECK(program.state("head.weight").sizes() == gc::Sizes{5, 6});
    CHECK(names_of(program.outputs()) == Names{"logits"});
    CHECK(program.metadata().at("license") == "MIT");
  }
}

TEST_CASE("a softmax shows a classifier as our exporter writes it, and where it is spelt out") {
  for (const bool is_spelt_out : {false, true}) {
    gc::Program program = onnx::import_model(network("last", "Identity", "y")).program;
    const gc::Value z = program.value("z");
    const gc::Value powers = gc::exp(z - gc::max(z, {1}, true));
    program.clear_outputs();
    program.output("shares", is_spelt_out ? powers / gc::sum(powers, {1}, true) : gc::softmax(z));
    CHECK(with_head(onnx::export_program(program), {.outputs = 5}).state("head.weight").sizes() ==
          gc::Sizes{5, 6});
  }
}

TEST_CASE("a head goes after any other model, and after the value that is asked for") {
  for (const char* layer : {"projection", "multi_head_attention"})
    CHECK(with_head(network(layer, "Identity", "y"), {.outputs = 5}).state("head.weight").sizes() ==
          gc::Sizes{5, 3});
  const gc::Program stacked =
      with_head(network("head", "Identity", "y"), {.outputs = 5, .after = "z"});
  CHECK(stacked.state("head2.weight").sizes() == gc::Sizes{5, 3});
  check_error([] { with_head(network("last", "Exp", "logits"), {.outputs = 5}); },
              {"the output is named logits", "--outputs"});
}

TEST_CASE("a classifier keeps its softmax and its output's name for a loss that goes with it") {
  const onnx::Model model = network("last", "Softmax", "y");
  const gc::Function kept(with_head(model, {.outputs = 2, .loss = "cross_entropy"}));
  const std::vector<float> shares = kept.eval({gc::ones({1, 4})})["y"].to_vector();
  CHECK(shares[0] + shares[1] == doctest::Approx(1));
  CHECK(count_ops(with_head(model, {.outputs = 1, .loss = "mse"}), "softmax") == 0);
}

TEST_CASE("a head pools the tokens that are not masked, or an image, in any opset") {
  const gc::Tensor mask = ints({1, 1, 0}).reshape({1, 3});
  for (const std::int64_t opset : {9, 12, 13, 18, 21}) {
    const auto encoder = [&](const gc::Shape& shape, bool has_mask) {
      std::vector inputs{onnx::make_value_info("x", gc::f32, shape)};
      if (has_mask)
        inputs.push_back(onnx::make_value_info("attention_mask", gc::i64, {"batch", "tokens"}));
      return onnx::make_model(onnx::make_graph("g", {make_node("Identity", {"x"}, {"y"})}, inputs,
                                               {onnx::make_value_info("y", gc::f32, shape)}),
                              {{"", opset}});
    };
    const auto pooled = [&](const onnx::Model& model, const gc::Batch& inputs, bool pools = true) {
      const gc::Program program = with_head(model, {.pools = pools}, inputs);
      program.state("head.weight").copy_from(gc::ones({1, 1}));
      return Numbers(gc::Function(program).eval(inputs)[0]);
    };
    const gc::Tensor x = floats({1, 2, 9}, {1, 3, 1});
    const onnx::Model masked = encoder({"batch", "tokens", 1}, true);
    CHECK(pooled(masked, {{"x", floats({1, 2, INFINITY}, {1, 3, 1})}, {"attention_mask", mask}}) ==
          Numbers{1.5});
    CHECK(pooled(masked, {{"x", x}, {"attention_mask", mask}}, false) == Numbers{1, 2, 9});
    CHECK(pooled(encoder({"batch", "tokens", 1}, false), {{"x", x}}) == Numbers{4});
    CHECK(pooled(encoder({"batch", 1, "height", 1}, false), {{"x", x.reshape({1, 1, 3, 1})}}) ==
          Numbers{4});
  }
}

TEST_CASE("a head replaces a last layer that is quantised, or is a convolution") {
  onnx::Model quantised = network("fc", "Identity", "y");
  quantised.graph.initialisers[1] = onnx::make_tensor("fc.weight", gc::ones({6, 3}, gc::i8));
  quantised.graph.initialisers.push_back(onnx::make_tensor("fc.scale", gc::scalar(0.1F)));
  std::vector<onnx::Node>& nodes = quantised.graph.nodes;
  nodes[2] = make_node("Mul", {"floats", "both"}, {"product"});
  nodes.insert(nodes.begin() + 2,
               {make_node("DynamicQuantizeLinear", {"features"}, {"q", "scale", "zero"}),
                make_node("MatMulInteger", {"q", "fc.weight", "zero"}, {"integers"}),
                make_node("Cast", {"integers"}, {"floats"}, {onnx::make_attribute("to", 1)}),
                make_node("Mul", {"scale", "fc.scale"}, {"both"})});
  CHECK(contains(gc::add_head(quantised, {.outputs = 2}).choice, "takes features, and replaces"));
  CHECK(quantised.graph.nodes.size() == 3);

  const onnx::Model convolutional = onnx::make_model(
      onnx::make_graph("g",
                       {make_node("Conv", {"x", "w"}, {"map"}),
                        make_node("GlobalAveragePool", {"map"}, {"mean"}),
                        make_node("Flatten", {"mean"}, {"scores"})},
                       {onnx::make_value_info("x", gc::f32, {"batch", 4, 2, 2})},
                       {onnx::make_value_info("scores", gc::f32, {"batch", 3})},
                       {onnx::make_tensor("w", gc::Random(0).normal({3, 4, 1, 1}))}),
      {{"", 17}});
  const gc::Program program =
      with_head(convolutional, {.outputs = 5}, {{"x", gc::Random(1).normal({2, 4, 2, 2})}});
  CHECK(program.state("head.weight").sizes() == gc::Sizes{5, 4});
}
