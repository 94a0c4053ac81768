// The programs, as a user runs them.
#include <fmt/format.h>

#include "formats/json.hpp"
#include "support/programs.hpp"

namespace {

namespace fs = std::filesystem;

Outcome tool(const Names& arguments) { return run_program("gradcut", arguments); }

gc::Program layer() {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 30});
  program.output("y", gc::sin(gc::matmul(x, program.parameter("w", gc::ones({30, 2}))).named("z")));
  return program;
}

/// Every file below a folder, with its bytes.
std::map<std::string, std::string> contents_of(const TemporaryFolder& folder) {
  std::map<std::string, std::string> contents;
  for (const auto& entry : fs::recursive_directory_iterator(folder / "")) {
    if (entry.is_regular_file()) contents[entry.path()] = folder.read(entry.path());
  }
  return contents;
}

/// A model in each format, with the files that commands read beside it.
struct Workplace : TemporaryFolder {
  Workplace() {
    gc::Program program;
    program.output("y", gc::matmul(program.input("x", gc::f32, {"batch", 30}),
                                   program.parameter("w", gc::ones({30, 10}))));
    gc::save(program, *this / "m.json");
    gc::onnx::write_model(gc::onnx::export_program(program), *this / "m.onnx",
                          gc::onnx::ExternalData::always);
    const gc::Tensor x = gc::ones({2, 30});
    gc::save_tensors({{"x", x}}, *this / "in.safetensors");
    gc::save_tensors({{"y", gc::ones({2, 10})}}, *this / "seeds.npz");
    gc::save_tensor(x, *this / "x.npy");
    gc::save_tensor(ints({0, 1}), *this / "labels.npy");
    fs::create_directory(*this / "in");
    gc::save_tensor(x, *this / "in/input_0.pb");
  }

  /// Runs the tool in this folder. The shell splits the words.
  Outcome run(const std::string& words) const {
    return Process({"sh", "-c", R"(cd "$1" && exec "$0" )" + words, program_path("gradcut"),
                    *this / ""})
        .wait();
  }
};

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

TEST_CASE("no command writes over an input or another output, by any name") {
  const Workplace folder;
  fs::create_symlink("in.safetensors", folder / "link.safetensors");
  fs::create_hard_link(folder / "seeds.npz", folder / "hard.npz");
  fs::create_hard_link(folder / "m.json", folder / "hard.json");
  fs::create_symlink("m.json", folder / "json.onnx");
  fs::create_symlink("input_0.pb", folder / "in/output_0.pb");
  fs::create_symlink("new.csv", folder / "dangling");
  fs::copy(folder / "m.onnx", folder / "base.onnx");
  const auto before = contents_of(folder);
  const std::string training = " --data x=x.npy --data labels=labels.npy --loss cross_entropy ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"run m.json --inputs in.safetensors --output ./in/../in.safetensors", "is the data"},
      {"run m.json --inputs in.safetensors --output link.safetensors", "is the data"},
      {"run m.json --inputs in --output in/", "output_0.pb is the data"},
      {"run m.json --inputs in --output new/../in/", "output_0.pb is the data"},
      {"grad m.json --inputs in --output m.safetensors", "a part of the model m.json"},
      {"grad m.json --inputs in --seeds seeds.npz --output hard.npz", "is the data"},
      {"convert base.onnx m.onnx", "m.onnx.data is a part of the model base.onnx"},
      {"convert m.json hard.json", "is the model"},
      {"convert m.json json.onnx", "is the model"},
      {"dump m.json --output m.json", "is the model"},
      {"dump m.onnx --output m.onnx.data", "a part of the model"},
      {"dump m.onnx --inputs in.safetensors --output in.json", "by the tensors of in.json"},
      {"dump m.onnx --output /dev/stdout >> m.onnx", "is the model"},
      {"report m.json --inputs in --output in/input_0.pb", "is the data"},
      {"profile m.json --trace m.json", "is the model"},
      {"bench m.json --inputs in --trace m.safetensors", "a part of the model"},
      {"train base.onnx" + training + "--output m.onnx", "a part of the model base.onnx"},
      {"train m.json" + training + "--output o.json --log x.npy", "is the data"},
      {"train m.json" + training + "--output m.json --log m.safetensors", "a part of the output"},
      {"train m.json" + training + "--output o.json --checkpoint o.safetensors", "of the output"},
      {"train m.json" + training + "--output o.json --log new.csv --curve dangling", "the output"},
  };
  for (const auto& [command, cause] : cases) {
    const Outcome outcome = folder.run(command);
    INFO(command, ": ", outcome.err);
    CHECK(outcome.status == 1);
    CHECK(contains(outcome.err, cause));
    CHECK(contains(outcome.err, "would be written over"));
    CHECK(outcome.out.empty());
    REQUIRE((contents_of(folder) == before));
  }
}

TEST_CASE("an output that could not be saved is refused before training starts") {
  const Workplace folder;
  folder.write("other.onnx.data", "another's");
  fs::permissions(folder.write("kept.onnx", "kept"), fs::perms::owner_read);
  for (const auto& [output, cause] : {std::pair{"other.onnx", "not a part of it"},
                                      {"kept.onnx", "read-only"},
                                      {"absent/o.onnx", "No such file"}}) {
    const Outcome outcome = folder.run(
        "train m.onnx --data x=x.npy --data labels=labels.npy --loss cross_entropy --output " +
        std::string(output));
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(contains(outcome.err, cause), outcome.err);
    CHECK(outcome.out.empty());
  }
}

TEST_CASE("a model may be its own output, and an output may be a device") {
  const Workplace folder;
  const Names before = folder.files();
  for (const std::string model : {"m.json", "m.onnx"}) {
    const Outcome outcome = folder.run(fmt::format(
        "train {0} --output ./{0} --data x=x.npy --data labels=labels.npy --loss cross_entropy",
        model));
    CHECK_MESSAGE(outcome.status == 0, outcome.err);
    CHECK_FALSE(same_bits(gc::load(folder / model).state("w"), gc::ones({30, 10})));
  }
  CHECK(folder.run("convert m.json m.json").status == 0);
  CHECK(folder.files() == before);
  CHECK(folder.run("run m.json --inputs in --output in/").status == 0);
  CHECK(folder.run("dump m.json --output /dev/fd/1").out == folder.run("dump m.json").out);
}

TEST_CASE("no name in a model or a path can steer a terminal") {
  const TemporaryFolder folder;
  const std::string name = "a\x1B[2J\xC2\x9B";
  gc::Program program;
  const gc::Value w = program.parameter("w" + name, gc::ones({2}));
  program.output("y", gc::sin(w));
  program.output(name, gc::cos(w));
  const std::string path = folder / (name + ".json");
  gc::save(program, path);
  gc::save_tensors({{"y", gc::ones({2})}}, folder / "seeds.npz");
  for (const Names& command :
       {Names{"grad", path, "--seeds", folder / "seeds.npz", "--output", folder / "out.npz"},
        Names{"dump", path, "--format", "dot"}, Names{"dump", path, "--json"},
        Names{"bench", path, "--seconds", "0.001", "--plan", "--profile"},
        Names{"bench", path, "--seconds", "0.001", "--json"}}) {
    const Outcome outcome = tool(command);
    const std::string text = outcome.out + outcome.err;
    INFO(command[0], " ", command.back());
    CHECK(outcome.status == 0);
    CHECK(contains(text, "[2J"));
    CHECK(text.find_first_of("\x1B\x9B") == std::string::npos);
  }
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
    const gc::formats::Json line = gc::formats::parse_json(outcome.out);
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
  CHECK_FALSE(gc::formats::parse_json(folder.read("trace.json")).at("traceEvents").empty());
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
