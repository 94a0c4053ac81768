// Exported models, read back by our own importer. `scripts/test --oracle` gives them to ONNX
// Runtime.

#include <algorithm>
#include <cmath>
#include "support/exported_cases.hpp"
#include "support/models.hpp"

namespace {

namespace nn = gc::nn;
using ByName = std::map<std::string, gc::Tensor>;

ByName run_model(const onnx::Model& model, ByName values) {
  std::erase_if(values, [&](const auto& entry) {
    return std::ranges::count(model.graph.inputs, entry.first, &onnx::ValueInfo::name) == 0;
  });
  const gc::Program program = onnx::import_model(model, {.examples = values}).program;
  std::erase_if(values, [&](const auto& entry) {
    return std::ranges::count(program.inputs(), entry.first, &gc::Value::name) == 0;
  });
  const gc::Results results = gc::Function(program).run(values);
  for (const std::string& name : results.names()) values[name] = results[name];
  return values;
}

Names operators_of(const onnx::Model& model) {
  Names names;
  for (const onnx::Node& node : model.graph.nodes) {
    if (node.op != "Constant") names.push_back(node.op);
  }
  return names;
}

}  // namespace

TEST_CASE("every op and its gradient give the same results when exported") {
  const auto check = [](const std::string& name, const op_cases::Exported& exported) {
    const ByName found = run_model(exported.model, exported.inputs);
    const double tolerance = contains(name, "bf16") ? 2e-2 : (contains(name, "f16") ? 3e-3 : 5e-6);
    for (const auto& [output, expected] : exported.outputs) {
      const double error = distance(found.at(output), expected);
      CHECK_MESSAGE(error <= (gc::is_float(expected.dtype()) ? tolerance : 0), name, ": ", output);
    }
  };
  op_cases::for_each_export(check, [](const std::string& name, const gc::Error& error) {
    FAIL_CHECK(name, ": ", std::string(error.what()));
  });
}

TEST_CASE(
    "a network keeps its names, its modules and what is trained, and has no stray transposes") {
  nn::Sequential net(nn::Conv2d(2, 3, 3), nn::ReLU(), nn::MaxPool({2}), nn::Dropout(0.5),
                     nn::Flatten(), nn::BatchNorm(12));
  net.parameter("0.bias").freeze();
  const gc::Program program = gc::trace(net, gc::Input{"image", gc::f32, {"batch", 2, 6, 6}});
  const onnx::Model model = onnx::export_program(program);
  const Names operators = operators_of(model);
  CHECK(Names(operators.begin(), operators.begin() + 4) ==
        Names{"Conv", "Relu", "MaxPool", "Reshape"});
  CHECK(model.ir_version == 8);
  CHECK(model.graph.inputs.size() == 1);

  const TemporaryFolder folder;
  gc::save(program, folder / "net.onnx");
  const gc::Program again = gc::load(folder / "net.onnx");
  CHECK(names_of(again.parameters()) == names_of(program.parameters()));
  CHECK(again.is_frozen("0.bias"));
  CHECK(names_of(again.buffers()) == Names{"5.running_mean", "5.running_var"});
  CHECK(again.ops()[0].module == "0");
  const gc::Tensor x = gc::Random(1).normal({5, 2, 6, 6});
  CHECK(distance(gc::Function(again).run({x})[0], gc::Function(program).eval({x})[0]) < 1e-6);
}

TEST_CASE("the halves of a split fit together by name, and draw our random numbers") {
  nn::Sequential net(nn::Linear(4, 6), nn::Dropout(0.5), nn::Tanh(), nn::Linear(6, 2));
  const gc::Program program = gc::trace(net, gc::Input{"x", gc::f32, {"batch", 4}});
  const gc::Split halves = gc::split(gc::append_backward(program));
  ByName values{{"x", gc::Random(1).normal({3, 4})},
                {"y.seed", gc::ones({3, 2})},
                {"random_key", gc::tensor<std::uint64_t>({42, 0})}};
  values.merge(run_model(onnx::export_program(halves.forward), values));
  values.merge(run_model(onnx::export_program(halves.backward), values));
  auto [outputs, tape] = gc::Function(program, {.seed = 42}).forward({values["x"]});
  CHECK(distance(values["y"], outputs[0]) < 1e-6);
  const gc::Results gradients = tape.backward();
  for (const std::string& name : gradients.names())
    CHECK(distance(values[name + ".grad"], gradients[name]) < 1e-6);
}

TEST_CASE("a training step gives the next value of its state") {
  gc::Program program;
  program.output("loss", gc::sum(gc::pow(program.parameter("w", floats({3})), 2)));
  const onnx::Model model =
      onnx::export_program(gc::training_step(program, gc::SGD{.rate = 0.25}), {.training = true});
  CHECK(run_model(model, {})["w.next"].item() == 1.5);
  CHECK(run_model(model, {{"w", floats({1.5})}})["w.next"].item() == 0.75);
}

TEST_CASE("second derivatives of a product are exported") {
  const gc::Tensor x = floats({2, 0, 3, 5, 0, 0}, {2, 3});
  const gc::Program program = program_of(
      {x}, [](const Values& in) { return gc::hvp(gc::prod(in[0], {1}), in, {in[0] + 1})[0]; });
  CHECK(Numbers(run_model(onnx::export_program(program), {{"x0", x}})["y"]) ==
        Numbers(gc::Function(program).run({x})[0]));
}

TEST_CASE("casts saturate and round as ours do") {
  const gc::Tensor x = floats({NAN, INFINITY, -1e30, 1e-9, -1.7, 1.001, 2, 300, 70000, 3e-7});
  std::vector<std::pair<gc::DType, gc::Rounding>> targets;
  for (const gc::DType dtype : {gc::i4, gc::u8, gc::i32, gc::i64, gc::u64, gc::f8e5m2fnuz})
    targets.emplace_back(dtype, gc::Rounding::nearest_even);
  for (const gc::DType dtype : {gc::f16, gc::bf16, gc::f8e4m3fn, gc::f4e2m1}) {
    for (const gc::Rounding rounding : {gc::Rounding::toward_zero, gc::Rounding::away_from_zero})
      targets.emplace_back(dtype, rounding);
  }
  for (const auto& target : targets) {
    const gc::Program program = program_of({x}, [&](const Values& in) {
      return gc::cast(in[0], target.first, {.rounding = target.second});
    });
    INFO(to_string(target.first), " ", static_cast<int>(target.second));
    CHECK(Numbers(run_model(onnx::export_program(program), {{"x0", x}})["y"]) ==
          Numbers(gc::Function(program).run({x})[0]));
  }
}

TEST_CASE("the opset is the least that has the dtypes, and the IR version the least for that") {
  const gc::Program program =
      program_of({floats({1})}, [](const Values& in) { return gc::cast(in[0], gc::i4); });
  CHECK(onnx::export_program(program).opsets[0].version == 21);
  CHECK(onnx::export_program(program).ir_version == 10);
  CHECK(onnx::export_program(program, {.opset = 23}).ir_version == 11);
  check_error([&] { onnx::export_program(program, {.opset = 19}); }, {"i4 needs 21"});
}

TEST_CASE("a custom op is refused by name") {
  gc::register_op({.name = "home.made",
                   .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
                   .kernel = [](gc::KernelCall& /*call*/) {},
                   .stops_gradient = true});
  const gc::Program program =
      program_of({floats({1})}, [](const Values& in) { return gc::apply("home.made", in)[0]; });
  check_error([&] { onnx::export_program(program); },
              {"cannot export home.made at export_test.cpp"});
}
