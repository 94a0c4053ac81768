// Preparing an imported model for training, and writing its weights back.

#include <set>
#include "onnx/model/wire.hpp"
#include "support/models.hpp"

namespace {

/// One step of SGD at rate 1 on the sum of the output.
void descend_in_place(gc::Program program, const Tensors& inputs) {
  program.output("loss", gc::sum(program.outputs()[0]));
  gc::Function(gc::training_step(program, "loss", gc::SGD{.rate = 1})).run(inputs);
}

Names trained(const onnx::Model& model, const onnx::ImportOptions& options = {}) {
  Names names;
  for (const onnx::Initialiser& entry : onnx::import_model(model, options).initialisers) {
    if (entry.role == onnx::Initialiser::Role::trained) names.push_back(entry.name);
  }
  return names;
}

onnx::Model batch_norm() {
  return model_of({make_node("BatchNormalization", {"x", "scale", "shift", "centre", "spread"},
                             {"y"}, {make_attribute("epsilon", 0.0)})},
                  {{"x", gc::f32, {"batch", 1}}}, {"y"},
                  {{"scale", floats({1})},
                   {"shift", floats({0})},
                   {"centre", floats({0})},
                   {"spread", floats({1})}});
}

}  // namespace

TEST_CASE("a weight that was split into two transposes is tied, unless it is to stay apart") {
  onnx::Model model = model_of(
      {make_node("MatMul", {"x", "w"}, {"h"}), make_node("MatMul", {"h", "w_t"}, {"y"})},
      {{"x", gc::f32, {1, 1}}}, {"y"}, {{"w", floats({3}, {1, 1})}, {"w_t", floats({3}, {1, 1})}});
  const gc::Tensor x = floats({2}, {1, 1});
  const onnx::Imported apart = onnx::import_model(model, {.tie = false});
  CHECK(apart.transposed == std::vector<std::pair<std::string, std::string>>{{"w", "w_t"}});
  const gc::Results each = gc::Function(apart.program).forward({x}).tape.backward();
  CHECK(Numbers{each["w"].item(), each["w_t"].item()} == Numbers{6, 6});

  const gc::Program tied = onnx::import_model(model).program;
  CHECK(names_of(tied.parameters()) == Names{"w"});
  descend_in_place(tied, {x});
  onnx::store_weights(tied, model);
  for (const onnx::StoredTensor& stored : model.graph.initialisers)
    CHECK(onnx::to_tensor(stored).item() == 3 - 12);
}

TEST_CASE("parameters that were merged behind an Identity are untied") {
  onnx::Model model =
      model_of({make_node("Identity", {"b1"}, {"b2"}), make_node("Mul", {"b2", "two"}, {"h"}),
                make_node("Add", {"b1", "h"}, {"y"})},
               {}, {"y"}, {{"b1", floats({0})}, {"two", gc::scalar(2.0F)}});
  const gc::Program shared = onnx::import_model(model, {.untie = false}).program;
  descend_in_place(shared, {});
  CHECK(shared.state("b1").item() == -3);

  const onnx::Imported imported = onnx::import_model(model);
  CHECK(imported.untied == std::vector<std::pair<std::string, std::string>>{{"b2", "b1"}});
  descend_in_place(imported.program, {});
  CHECK(Numbers{imported.program.state("b1").item(), imported.program.state("b2").item()} ==
        Numbers{-1, -2});
  onnx::store_weights(imported.program, model);
  CHECK(function_of(model).run()[0].item() == -5);
}

TEST_CASE("zeros and ones that were merged without an Identity are untied too") {
  onnx::Model model = model_of(
      {make_node("BatchNormalization", {"x", "bn.weight", "bn.bias", "bn.bias", "bn.weight"}, {"y"},
                 {make_attribute("epsilon", 0.0)})},
      {{"x", gc::f32, {2, 1}}}, {"y"}, {{"bn.weight", floats({1})}, {"bn.bias", floats({0})}});
  CHECK(trained(model) == Names{"bn.weight", "bn.bias"});
  check_error([&] { onnx::import_model(model, {.training = true, .untie = false}); },
              {"cannot update bn.bias"});
  const gc::Program program = onnx::import_model(model, {.training = true}).program;
  const gc::Tensor x = floats({1, 3}, {2, 1});
  descend_in_place(program, {x});
  CHECK(program.state("bn.bias").item() == -2);
  onnx::store_weights(program, model);
  CHECK(distance(function_of(model).run({x})[0], floats({-1.2, 0.8}, {2, 1})) < 1e-6);
}

TEST_CASE("freezing one of a tied pair freezes both, and a replaced weight reaches its copies") {
  const onnx::Model model = model_of(
      {make_node("Identity", {"w"}, {"copy"}), make_node("Sum", {"w", "w_t", "copy"}, {"y"})}, {},
      {"y"}, {{"w", floats({1, 2}, {1, 2})}, {"w_t", floats({1, 2}, {2, 1})}});
  CHECK(trained(model, {.freeze = {"w_t"}, .tie = true}) == Names{"copy"});
  CHECK(Numbers(function_of(model, {.tie = true, .examples = {{"w", floats({10, 20}, {1, 2})}}})
                    .run()[0]) == Numbers{30, 50, 40, 60});
  CHECK(trained(model, {.examples = {{"w_t", floats({10, 20}, {2, 1})}}}) ==
        Names{"w", "w_t", "copy"});
}

TEST_CASE("freeing a batch never mixes its rows") {
  const onnx::Model model =
      model_of({make_node("Reshape", {"x", "to"}, {"h"}),
                make_node("ReduceSum", {"h", "first"}, {"y"}, {make_attribute("keepdims", 0)})},
               {{"x", gc::f32, {1, 2}}}, {"y"}, {{"to", ints({1, 1, 2})}, {"first", ints({0})}});
  CHECK(Numbers(function_of(model, {.free_batch = true}).run({floats({1, 2, 3, 4}, {2, 2})})[0]) ==
        Numbers{1, 2, 3, 4});
}

TEST_CASE("scalars, masks and shape tables are not trained, unless a pattern says so") {
  const onnx::Model model = model_of(
      {make_node("Gemm", {"x", "fc.weight", "fc.bias"}, {"a"}),
       make_node("Mul", {"a", "temperature"}, {"b"}), make_node("Add", {"b", "causal"}, {"c"}),
       make_node("Reshape", {"c", "table"}, {"d"}),
       make_node("Resize", {"d", "", "scales"}, {"y"})},
      {{"x", gc::f32, {2, 2}}}, {"y"},
      {{"fc.weight", floats({1, 2, 3, 4}, {2, 2})},
       {"fc.bias", gc::zeros({2})},
       {"temperature", gc::scalar(0.5F)},
       {"causal", floats({0, -1e9, 0, 0}, {2, 2})},
       {"table", ints({4})},
       {"scales", floats({2})}});
  CHECK(trained(model) == Names{"fc.weight", "fc.bias"});
  CHECK(trained(model, {.train = {"temp*"}, .freeze = {"*.bias"}}) ==
        Names{"fc.weight", "temperature"});
  CHECK(onnx::import_model(model).initialisers[3].reason == "a mask");
  check_error([&] { trained(model, {.freeze = {"fc.wieght"}}); }, {"did you mean fc.weight?"});
  check_error([&] { trained(model, {.train = {"table"}}); }, {"cannot train table i64[1]"});
}

TEST_CASE("a batch size that is baked into a Reshape is named, and freed on request") {
  for (const gc::Dim& declared : {gc::Dim(1), gc::Dim("n")}) {
    const onnx::Model model =
        model_of({make_node("Reshape", {"x", "target"}, {"y"}, {}, "flatten_node")},
                 {{"x", gc::f32, {declared, 4, 2}}}, {"y"}, {{"target", ints({1, 8})}});
    const gc::Tensor x = gc::zeros({2, 4, 2});
    check_error([&] { function_of(model).run({x}); }, {"flatten_node", "free_batch"});
    check_error([&] { function_of(model, {.examples = {{"x", x}}}); },
                {"flatten_node", "--free-batch"});
    CHECK(function_of(model, {.free_batch = true}).run({x})[0].sizes() == gc::Sizes{2, 8});
  }
}

TEST_CASE("a batch size that is baked into a table of indices is freed by running in chunks") {
  // The last element of each of two rows, times w.
  const onnx::Model model = model_of(
      {make_node("Reshape", {"x", "flat"}, {"all"}), make_node("Gather", {"all", "ends"}, {"last"}),
       make_node("Mul", {"last", "w"}, {"y"})},
      {{"x", gc::f32, {2, 2}}}, {"y"},
      {{"flat", ints({-1})}, {"ends", ints({1, 3})}, {"w", floats({10})}});
  const onnx::Imported imported = onnx::import_model(model, {.free_batch = true});
  CHECK(imported.runs_in_chunks);
  auto [outputs, tape] =
      gc::Function(imported.program).forward({floats({1, 2, 3, 4, 5, 6}, {3, 2})});
  CHECK(Numbers(outputs["y"]) == Numbers{20, 40, 60});
  CHECK(tape.backward()["w"].item() == 12);
  CHECK_FALSE(
      onnx::import_model(batch_norm(), {.training = true, .free_batch = true}).runs_in_chunks);
  check_error([&] { onnx::import_model(model, {.free_batch = true, .outputs = {"all"}}); },
              {"cannot free the batch", "all f32[4]"});
}

TEST_CASE("a batch norm behaves as exported, or on request trains by ONNX's rule") {
  const gc::Tensor x = floats({1, 3}, {2, 1});
  const gc::Function frozen = function_of(batch_norm());
  CHECK(names_of(frozen.program().buffers()) == Names{"centre", "spread"});
  CHECK(trained(batch_norm(), {.train = {"*"}}) == Names{"scale", "shift"});
  CHECK(Numbers(frozen.run({x})[0]) == Numbers{1, 3});
  CHECK(frozen.state("centre").item() == 0);

  const gc::Function training = function_of(batch_norm(), {.training = true});
  CHECK(Numbers(training.eval({x})[0]) == Numbers{1, 3});
  CHECK(Numbers(training.run({x})[0]) == Numbers{-1, 1});
  CHECK(training.state("centre").item() == doctest::Approx(0.2));
  CHECK(training.state("spread").item() == doctest::Approx(1.0));
}

TEST_CASE("dropout drops only on request") {
  const gc::Tensor x = gc::ones({64});
  CHECK(same_bits(run_node("Dropout", {x}), x));
  const gc::Function training = function_of(node_model("Dropout", {x}), {.training = true});
  CHECK(same_bits(training.eval({x})[0], x));
  const std::vector<float> dropped = training.run({x})[0].to_vector();
  CHECK(std::set(dropped.begin(), dropped.end()) == std::set{0.0F, 2.0F});
}

TEST_CASE("an imported model is a module, which can be used twice and frozen") {
  const gc::Program imported = onnx::import_model(batch_norm(), {.training = true}).program;
  const auto body = std::make_shared<gc::nn::ProgramModule>(imported);
  gc::nn::Sequential net(body, body, gc::nn::Linear(1, 1));
  CHECK(net.parameter("0.scale").tensor().is_same(imported.state("scale")));
  net.parameter("0.shift").freeze();
  const gc::Program program =
      gc::trace([&](const gc::Value& x) { return gc::sum(gc::pow(net(x) - 5, 2)); },
                gc::Type{gc::f32, {"rows", 1}});
  gc::Function(gc::training_step(program, gc::SGD{})).run({floats({1, 3}, {2, 1})});
  CHECK(imported.state("centre").item() == doctest::Approx(0.18));
  CHECK(imported.state("scale").item() != 1);
  CHECK(imported.state("shift").item() == 0);
  check_error([&] { gc::trace(*body, gc::Type{gc::f32, {2, 3}}); },
              {"takes x f32[batch,1]", "f32[2,3]"});
}

TEST_CASE("storing weights leaves all else as it was") {
  onnx::Model model = batch_norm();
  model.doc = "a remark";
  model.graph.nodes[0].unknown = "\xF8\x07\x2A";
  onnx::Model expected = model;
  const gc::Program program = onnx::import_model(model).program;
  program.state("shift").copy_from(floats({7}));
  onnx::store_weights(program, model);
  expected.graph.initialisers[1] = onnx::make_tensor("shift", floats({7}));
  CHECK(onnx::serialise(model) == onnx::serialise(expected));
  check_error([&] { onnx::store_weights(gc::Program(), model); }, {"no parameter or buffer"});
}
