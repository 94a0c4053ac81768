// The programs, as a user runs them.
#include "io/json.hpp"
#include "support/programs.hpp"

namespace {

Outcome tool(const Names& arguments) { return run_program("gradcut", arguments); }

gc::Program layer() {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 30});
  program.output("y", gc::sin(gc::matmul(x, program.parameter("w", gc::ones({30, 2}))).named("z")));
  return program;
}

}  // namespace

TEST_CASE("dump prints each part") {
  const TemporaryFolder folder;
  const std::string path = folder / "model.json";
  gc::save(layer(), path);
  const gc::Program joint = gc::append_backward(layer());
  const gc::Split halves = gc::split(joint);
  CHECK(tool({"dump", path}).out == to_string(layer()));
  CHECK(tool({"dump", path, "--part", "joint"}).out == to_string(joint));
  CHECK(tool({"dump", path, "--part", "forward"}).out.starts_with(to_string(halves.forward)));
  const Outcome backward = tool({"dump", path, "--part", "backward"});
  CHECK(backward.status == 0);
  CHECK(contains(backward.out, "gradient w.grad of w\n"));
  CHECK(contains(backward.out, "intermediates: z\n"));
  gc::save(halves.backward, path);
  CHECK(tool({"dump", path, "--part", "backward"}).out == to_string(halves.backward));
  CHECK(tool({"dump", path, "--part", "joint"}).status == 1);
}

TEST_CASE("a bad file gives a clear error and exit status 1") {
  const TemporaryFolder folder;
  gc::save(layer(), folder / "model.json");
  const std::string text = folder.read("model.json");
  const auto check_refused = [&](const std::string& bytes, const std::string& cause) {
    const Outcome outcome = tool({"dump", folder.write("model.json", bytes), "--part", "joint"});
    CHECK(outcome.status == 1);
    CHECK(outcome.out.empty());
    CHECK_MESSAGE(contains(outcome.err, cause), outcome.err);
  };
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(text).replace(text.find(from), from.size(), to);
  };
  check_refused(with(R"(["batch",30])", R"(["batch",4])"),
                "cannot multiply x f32[batch,4] by w f32[30,2]: 4 is not 30");
  check_refused(with(R"(["x","w"])", R"(["x","v"])"), "unknown name v");
  check_refused(with(R"("sin")", R"("sine")"), "unknown op sine");
  check_refused(with(R"(["x","w"])", R"(["y","w"])"), "cycle");
  check_refused(text.substr(0, text.size() / 2), "truncated");
  check_refused("x = 1", "malformed");
  folder.write("model.safetensors", folder.read("model.safetensors").substr(0, 70));
  check_refused(text, "model.safetensors: the file is truncated");
}

TEST_CASE("bad usage gives exit status 2") {
  for (const Names& arguments :
       {Names{}, Names{"dunp"}, Names{"dump"}, Names{"dump", "x.json", "--part", "middle"},
        Names{"bench", "huge"}}) {
    const Outcome outcome = tool(arguments);
    CHECK(outcome.status == 2);
    CHECK_FALSE(outcome.err.empty());
  }
  CHECK(tool({"--help"}).status == 0);
}

TEST_CASE("bench prints one line of JSON") {
  for (const std::string workload : {"tiny", "mlp"}) {
    const Outcome outcome =
        tool({"bench", workload, "--json", "--seconds", "0.01", "--threads", "2"});
    CHECK(outcome.status == 0);
    CHECK(std::ranges::count(outcome.out, '\n') == 1);
    const gc::io::Json line = gc::io::parse_json(outcome.out);
    CHECK(line.size() == 6);
    CHECK(line.at("workload") == workload);
    CHECK(line.at("threads") == 2);
    for (const char* key : {"step_ms", "first_step_ms", "arena_bytes", "rss_mb"})
      CHECK(line.at(key) > 0);
  }
}

TEST_CASE("bench takes a model with its dims, and profiles it") {
  const TemporaryFolder folder;
  gc::Program program;
  program.output("y", gc::matmul(program.input("x", gc::f32, {3, 4}),
                                 program.parameter("w", gc::ones({4, 5}))));
  gc::onnx::Model model = gc::onnx::export_program(program);
  model.graph.inputs[0] = gc::onnx::make_value_info("x", gc::f32, {"batch", 4});
  model.graph.outputs[0].type.reset();
  const std::string path = folder / "model.onnx";
  gc::onnx::write_model(model, path);

  CHECK(contains(tool({"bench", path}).err, "--dim"));
  const Outcome outcome = tool({"bench", path, "--dim", "batch=7", "--seconds", "0.01", "--profile",
                                "--trace", folder / "trace.json", "--without", "fuse,bands"});
  CHECK(outcome.status == 0);
  CHECK(contains(outcome.out, "f32[7,5] = matmul\n"));
  CHECK(contains(outcome.out, "adam"));
  CHECK_FALSE(gc::io::parse_json(folder.read("trace.json")).at("traceEvents").empty());
  CHECK(contains(tool({"bench", "mlp", "--dim", "width=3"}).err, "no dim width; it has batch"));
}

TEST_CASE("the demo learns Fashion-MNIST, and saves a model that the tool reads") {
  const TemporaryFolder folder;
  const Outcome outcome = run_program(
      "fashion_mnist", {"/usr/share/datasets/fashion-mnist", "5", folder / "model.json"});
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  const std::string last = outcome.out.substr(outcome.out.rfind("test accuracy "));
  CHECK(last.ends_with("%\n"));
  CHECK(std::stod(last.substr(14)) >= 87);
  CHECK(contains(tool({"dump", folder / "model.json", "--part", "backward"}).out,
                 "gradient fc1.weight.grad"));
  CHECK(run_program("fashion_mnist", {folder / "absent"}).status == 1);
}
