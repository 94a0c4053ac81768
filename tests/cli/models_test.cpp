// The commands that take a model.

#include "support/models.hpp"
#include "support/programs.hpp"

namespace {

/// y = (x w + b1 + b2) * 2, where b2 copies b1, in a folder with x = [[1, 2]].
struct Layer {
  Layer() {
    onnx::write_model(
        model_of({make_node("Identity", {"b1"}, {"b2"}), make_node("Gemm", {"x", "w", "b1"}, {"h"}),
                  make_node("Add", {"h", "b2"}, {"s"}), make_node("Mul", {"s", "gain"}, {"y"}),
                  make_node("ArgMax", {"y"}, {"best"}, {make_attribute("axis", 1)})},
                 {{"x", gc::f32, {1, 2}}}, {"y", "best"},
                 {{"w", floats({1, 2, 3, 4}, {2, 2})},
                  {"b1", floats({1, 1})},
                  {"gain", gc::scalar(2.0F)}}),
        model);
    gc::save_tensors({{"x", floats({1, 2}, {1, 2})}}, inputs);
  }

  Outcome call(const std::string& command, Names more = {}) const {
    more.insert(more.begin(), {command, model, "--inputs", inputs, "--output", output});
    return run_program("gradcut", more);
  }

  std::map<std::string, gc::Tensor> results(const std::string& command,
                                            const Names& more = {}) const {
    const Outcome outcome = call(command, more);
    REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
    return gc::load_tensors(output);
  }

  void check_refused(const std::string& command, const Names& more,
                     const std::string& cause) const {
    const Outcome outcome = call(command, more);
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(contains(outcome.err, cause), outcome.err);
  }

  TemporaryFolder folder;
  std::string model = folder / "model.onnx";
  std::string inputs = folder / "in.npz";
  std::string output = folder / "out.safetensors";
};

}  // namespace

TEST_CASE_FIXTURE(Layer, "run takes files by name and folders by number") {
  CHECK(Numbers(results("run")["y"]) == Numbers{18, 24});
  CHECK(Numbers(results("run", {"--outputs", "h"})["h"]) == Numbers{8, 11});
  inputs = folder / "";
  output = folder / "new/";
  gc::save_tensor(floats({0, 1}, {1, 2}), folder / "input_0.pb");
  CHECK(call("run").status == 0);
  CHECK(Numbers(gc::load_tensor(output + "output_0.pb")) == Numbers{10, 12});
  CHECK(onnx::read_tensor(output + "output_1.pb").name == "best");
  CHECK(to_string(gc::load_tensor(output + "output_1.pb")) == "i64[1,1] {1}");
}

TEST_CASE_FIXTURE(Layer, "grad gives all that is trained, or what is asked for") {
  auto all = results("grad");
  CHECK(all.size() == 3);
  CHECK(Numbers(all["w"]) == Numbers{2, 2, 4, 4});
  CHECK(Numbers(all["b2"]) == Numbers{2, 2});
  CHECK(contains(call("grad").err, "untied b2 from b1"));
  CHECK(Numbers(results("grad", {"--no-untie"})["b1"]) == Numbers{4, 4});
  gc::save_tensors({{"y", floats({1, 0}, {1, 2})}}, folder / "seeds.npz");
  auto chosen = results("grad", {"--wrt", "x,gain", "--seeds", folder / "seeds.npz"});
  CHECK(chosen.size() == 2);
  CHECK(Numbers(chosen["x"]) == Numbers{2, 6});
  CHECK(chosen["gain"].item() == 9);
  check_refused("grad", {"--wrt", "gian"}, "did you mean gain?");
}

TEST_CASE_FIXTURE(Layer, "inputs that do not fit are named, and no output is written") {
  gc::save_tensors({{"image", gc::ones({1, 2})}}, inputs);
  check_refused("run", {}, "the input x is missing from " + inputs + ", which has image");
  gc::save_tensors({{"x", gc::ones({1, 2}, gc::f64)}}, inputs);
  check_refused("run", {}, "must be f32[1,2], but got f64[1,2]");
  gc::save_tensors({{"x", gc::ones({3, 2})}}, inputs);
  check_refused("run", {}, "--free-batch");
  CHECK_FALSE(std::filesystem::exists(output));
  CHECK(results("run", {"--free-batch"})["y"].sizes() == gc::Sizes{3, 2});
  CHECK(call("run", {"--dim", "batch"}).status == 2);
}

TEST_CASE_FIXTURE(Layer, "a random model needs a seed") {
  onnx::write_model(
      model_of({make_node("RandomUniformLike", {"x"}, {"y"})}, {{"x", gc::f32, {1, 2}}}, {"y"}),
      model);
  check_refused("run", {}, "--random-seed");
  const gc::Tensor first = results("run", {"--random-seed", "1"})["y"];
  CHECK(same_bits(results("run", {"--random-seed", "1"})["y"], first));
  CHECK_FALSE(same_bits(results("run", {"--random-seed", "2"})["y"], first));
}

TEST_CASE_FIXTURE(Layer, "convert goes both ways, and writes each part") {
  const auto convert = [&](const std::string& name, Names more = {}) {
    more.insert(more.begin(), {"convert", model, folder / name});
    REQUIRE(run_program("gradcut", more).status == 0);
    model = folder / name;
  };
  folder.write("theirs.safetensors", "precious");
  CHECK(contains(run_program("gradcut", {"convert", model, folder / "theirs.json"}).err,
                 "theirs.safetensors"));
  CHECK(folder.read("theirs.safetensors") == "precious");
  convert("ours.json");
  CHECK(Numbers(results("grad")["w"]) == Numbers{2, 2, 4, 4});
  check_refused("run", {"--free-batch"}, "not an .onnx file");
  CHECK_FALSE(results("grad", {"--freeze", "w"}).contains("w"));
  convert("again.onnx");
  CHECK(Numbers(results("run")["y"]) == Numbers{18, 24});
  convert("backward.onnx", {"--part", "backward"});
  gc::save_tensors({{"x", floats({1, 2}, {1, 2})}, {"y.seed", gc::ones({1, 2})}}, inputs);
  CHECK(Numbers(results("run")["w.grad"]) == Numbers{2, 2, 4, 4});
}

TEST_CASE_FIXTURE(Layer, "inspect lists what will be trained, and why not") {
  const std::string text = run_program("gradcut", {"inspect", model, "--freeze", "b1"}).out;
  for (const char* line :
       {"trained   w     f32[2,2]\n", "frozen    b1    f32[2]    frozen on request\n",
        "constant  gain  f32[]     a scalar\n", " 6 numbers in 2 tensors\n"})
    CHECK_MESSAGE(contains(text, line), text);
}

TEST_CASE_FIXTURE(Layer, "transposed twins are tied, and patterns and messages use module paths") {
  onnx::write_model(
      model_of({make_node("MatMul", {"x", "val_1"}, {"h"}, {}, "/encoder/fc/MatMul"),
                make_node("MatMul", {"h", "val_2"}, {"y"}, {}, "/decoder/fc/MatMul")},
               {{"x", gc::f32, {1, 2}}}, {"y"},
               {{"val_1", floats({1, 2}, {2, 1})}, {"val_2", floats({1, 2}, {1, 2})}}),
      model);
  CHECK(contains(call("grad").err, "tied decoder.fc.weight (val_2) to its transpose"));
  CHECK(results("grad", {"--tie"}).size() == 1);
  CHECK(results("grad", {"--no-tie"}).size() == 2);
  const std::string text =
      run_program("gradcut", {"inspect", model, "--no-tie", "--freeze", "decoder"}).out;
  CHECK_MESSAGE(contains(text, "frozen   decoder.fc.weight (val_2)"), text);
}

TEST_CASE_FIXTURE(Layer, "the example fine-tunes a file under a new head") {
  onnx::write_model(
      model_of({make_node("MatMul", {"x", "w"}, {"y"})}, {{"x", gc::f32, {"batch", 2}}}, {"y"},
               {{"w", gc::Random(1).normal({2, 16})}}),
      model);
  gc::save_tensors({{"x", floats({1, 0, 0, 1}, {2, 2})}, {"labels", ints({0, 1})}}, inputs);
  const Outcome outcome = run_program("fine_tune", {model, inputs, folder / "tuned.onnx", "2000"});
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  CHECK(std::stod(outcome.out.substr(outcome.out.find("last loss") + 9)) < 0.05);
  CHECK_FALSE(same_bits(gc::load(folder / "tuned.onnx").state("w"), gc::load(model).state("w")));
}
