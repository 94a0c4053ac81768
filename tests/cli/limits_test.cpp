// Small files that ask for too much. The tool gets 30 seconds and 3 GB to refuse each.
#include "base/memory_limit.hpp"
#include "base/os/machine.hpp"
#include "support/models.hpp"
#include "support/programs.hpp"

namespace {

void check_refused(const std::string& path, const std::string& cause) {
#ifdef __SANITIZE_ADDRESS__
  const std::string caps = "ulimit -t 900";  // its shadow takes terabytes of addresses
#else
  const std::string caps = "ulimit -t 30 && ulimit -v 3000000";
#endif
  const Outcome outcome = Process({"sh", "-c", caps + R"( && exec "$0" "$@")",
                                   program_path("gradcut"), "run", path, "--output", path + ".npz"})
                              .wait();
  CHECK(outcome.status == 1);
  CHECK_MESSAGE(contains(outcome.err, cause), outcome.err);
}

void check_refused(const onnx::Model& model, const std::string& cause) {
  const TemporaryFolder folder;
  onnx::write_model(model, folder / "model.onnx");
  check_refused(folder / "model.onnx", cause);
}

/// Each function calls the next so many times, and the last is an Identity.
onnx::Model with_functions(int depth, int calls) {
  const std::vector<onnx::Opset> opsets{{"", 18}, {"own", 1}};
  const auto call = [&](int level, const std::string& from, const std::string& to) {
    return level == depth ? make_node("Identity", {from}, {to})
                          : make_node("f" + std::to_string(level), {from}, {to}, {}, "", "own");
  };
  std::vector<onnx::LocalFunction> functions;
  for (int level = 0; level < depth; ++level) {
    std::vector<onnx::Node> nodes;
    nodes.reserve(calls);
    for (int i = 0; i < calls; ++i)
      nodes.push_back(call(level + 1, std::to_string(i), std::to_string(i + 1)));
    functions.push_back(onnx::make_function("own", "f" + std::to_string(level), {"0"},
                                            {std::to_string(calls)}, nodes, opsets));
  }
  return onnx::make_model(graph_of({call(0, "x", "y")}, {}, {"y"}, {{"x", floats({1})}}), opsets,
                          functions);
}

onnx::Model filling(const gc::Tensor& shape, int outputs = 1) {
  std::vector<onnx::Node> nodes;
  Names names;
  nodes.reserve(outputs);
  for (int i = 0; i < outputs; ++i)
    nodes.push_back(
        make_node("ConstantOfShape", {"shape"}, {names.emplace_back("y" + std::to_string(i))}));
  return model_of(nodes, {}, names, {{"shape", shape}});
}

}  // namespace

TEST_CASE("functions that expand or nest past the limits are refused") {
  check_refused(with_functions(40, 10), "more than 1000000 nodes");
  check_refused(with_functions(20000, 1), "nested more than 64 deep");
  CHECK(Numbers(function_of(with_functions(4, 10)).eval()[0]) == Numbers{1});
}

TEST_CASE("an operator that makes millions of values is refused") {
  onnx::Model model = filling(ints({std::int64_t{1} << 40}));
  model.graph = graph_of({model.graph.nodes[0], make_node("SplitToSequence", {"y0"}, {"all"}),
                          make_node("SequenceLength", {"all"}, {"y"})},
                         {}, {"y"}, {{"shape", ints({std::int64_t{1} << 40})}});
  check_refused(model, "more than");
}

TEST_CASE("sizes past the limits are refused") {
  check_refused(filling(gc::ones({13}, gc::i64)), "12 dims");
  check_refused(filling(ints({std::int64_t{1} << 40, std::int64_t{1} << 40})), "too many elements");
  check_refused(filling(ints({std::int64_t{1} << 45})), "out of memory");
}

TEST_CASE("deep nesting is refused") {
  const TemporaryFolder folder;
  check_refused(folder.write("deep.json", std::string(1000000, '[')), "nested more than 200 deep");
  onnx::Model model = filling(ints({1}));
  onnx::TypeInfo type = onnx::tensor_type(gc::f32, {});
  for (int depth = 0; depth < 100; ++depth) type = onnx::sequence_type(std::move(type));
  model.graph.outputs[0].type = type;
  check_refused(model, "nested more than 100 deep");
}

TEST_CASE("tensors that fit one by one, but not together, are refused before any is touched") {
  const std::size_t before = gc::memory_taken();
  const std::size_t limit = gc::set_memory_limit(before + 10000000);
  CHECK(function_of(filling(ints({1000000}), 1)).eval().size() == 1);
  check_error([] { function_of(filling(ints({1000000}), 3)).eval(); },
              {"out of memory", "4000000 bytes", "this machine has room for"});
  gc::set_memory_limit(limit);
  CHECK(gc::memory_taken() == before);
}

TEST_CASE("millions of empty messages are refused before any is made") {
  const auto graph_of_nodes = [](std::size_t count) {
    std::string bytes = "\x3A";
    for (std::size_t length = 2 * count; length > 0; length >>= 7)
      bytes += static_cast<char>((length & 127) | (length > 127 ? 128 : 0));
    for (std::size_t i = 0; i < count; ++i) bytes.append("\x0A\0", 2);
    return bytes;
  };
  const TemporaryFolder folder;
  check_refused(folder.write("many.onnx", graph_of_nodes(10000000)), "more than 10000000 messages");
  const std::string path = folder.write("some.onnx", graph_of_nodes(100000));
  CHECK(onnx::read_model(path).graph.nodes.size() == 100000);
  const std::size_t limit = gc::set_memory_limit(gc::memory_taken() + 10000000);
  check_error([&] { onnx::read_model(path); }, {"some.onnx", "out of memory"});
  gc::set_memory_limit(limit);
}

TEST_CASE("a control group's limit is the least on its way up, in either version") {
  const TemporaryFolder folder;
  std::filesystem::create_directories(folder / "jobs/one");
  std::filesystem::create_directories(folder / "memory/old");
  folder.write("jobs/memory.max", "5000\n");
  folder.write("jobs/one/memory.max", "max\n");
  folder.write("memory/old/memory.limit_in_bytes", "7000\n");
  const auto limit = [&](const char* list) {
    return gc::os::cgroup_memory_limit(folder.write("list", list), folder / "");
  };
  CHECK(limit("0::/jobs/one\n") == 5000);
  CHECK(limit("5:cpu:/jobs\n4:memory:/old\n0::/\n") == 7000);
  CHECK(limit("0::/elsewhere\n") == SIZE_MAX);
}
