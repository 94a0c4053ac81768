// Reading, writing, building and printing models.

#include "base/dtypes.hpp"
#include "onnx/model/wire.hpp"
#include "support/models.hpp"

namespace {

using namespace std::string_literals;
namespace fs = std::filesystem;

onnx::Model layer() {
  return model_of({make_node("MatMul", {"x", "w"}, {"y"}, {}, "/fc/MatMul")},
                  {{"x", gc::f32, {"batch", 30}}}, {"y"}, {{"w", gc::Random(1).normal({30, 20})}});
}

gc::Tensor weights_of(const onnx::Model& model) {
  return onnx::to_tensor(model.graph.initialisers[0]);
}

/// Writes the layer with its weights said to lie elsewhere.
std::string write_with_location(const TemporaryFolder& folder, const std::string& location,
                                const std::string& offset = "0") {
  onnx::Model model = layer();
  model.graph.initialisers[0].raw.reset();
  model.graph.initialisers[0].external = {{"location", location}, {"offset", offset}};
  fs::create_directories(folder / "inner");
  return folder.write("inner/model.onnx", onnx::serialise(model));
}

}  // namespace

TEST_CASE("a tensor has the bytes that the specification gives it") {
  const std::string bytes = "\x08\x02\x10\x01\x42\x01w\x4A\x08\0\0\x80\x3F\0\0\0\xC0"s;
  CHECK(onnx::serialise(onnx::make_tensor("w", floats({1, -2}))) == bytes);
  const TemporaryFolder folder;
  const auto read = [&](const std::string& stored) {
    return Numbers(gc::load_tensor(folder.write("t.pb", stored)));
  };
  CHECK(read(bytes) == Numbers{1, -2});
  // Typed lists, packed and not; -1 takes ten bytes; a float16 is its bits; two int4 share an
  // entry.
  CHECK(read("\x08\x02\x10\x01\x22\x08\0\0\x80\x3F\0\0\0\xC0"s) == Numbers{1, -2});
  CHECK(read("\x08\x02\x10\x07\x38\x05\x38\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01"s) ==
        Numbers{5, -1});
  CHECK(read("\x10\x0A\x28\x80\x7C"s) == Numbers{1.5});
  CHECK(read("\x08\x02\x10\x16\x28\x3F"s) == Numbers{-1, 3});
  check_error([&] { read("\x08\x03\x10\x07\x38\x05"s); }, {"t.pb", "[3]"});
}

TEST_CASE("every dtype goes through a tensor message") {
  for (const gc::DType dtype : gc::all_dtypes) {
    const gc::Tensor tensor = floats({1, 0.5, 1}).to(dtype);
    CHECK(onnx::dtype_for(onnx::element_code(dtype)) == dtype);
    CHECK(same_bits(onnx::to_tensor(onnx::make_tensor("t", tensor)), tensor));
  }
}

TEST_CASE("a model with every kind of part is written back as it was read") {
  const onnx::TypeInfo table =
      onnx::map_type({}, onnx::sequence_type(onnx::optional_type(onnx::tensor_type(gc::f32, {}))));
  const onnx::SparseTensor sparse =
      onnx::make_sparse_tensor("s", floats({5, 7}), ints({1, 2}), {2, 2});
  const onnx::Graph inner = onnx::make_graph("inner", {make_node("Neg", {"s"}, {"n"})}, {},
                                             {onnx::make_value_info("n", gc::f32, {2, 2})});
  onnx::Graph graph = onnx::make_graph(
      "outer",
      {make_node("Odd", {"t", ""}, {"y"},
                 {make_attribute("zero", 0), make_attribute("real", 0.5),
                  make_attribute("text", "a b"), make_attribute("none", gc::Ints()),
                  make_attribute("body", inner), make_attribute("type", table),
                  make_attribute("tensor", ints({4})), make_attribute("sparse", sparse)},
                 "odd", "home")},
      {onnx::make_value_info("t", table)},
      {onnx::make_value_info("y", gc::i64, {"n", gc::Dim::unknown()})},
      {onnx::make_tensor("words", {"a", ""}, {2})});
  graph.sparse_initialisers = {sparse};
  graph.nodes[0].doc = graph.nodes[0].attributes[4].graphs[0].doc = "a remark";
  graph.nodes[0].unknown = "\xF8\x07\x2A";
  onnx::Model model = onnx::make_model(graph, {{"", 13}, {"home", 1}});
  model.metadata = {{"author", "nobody"}};

  const TemporaryFolder folder;
  onnx::write_model(model, folder / "a.onnx");
  onnx::Model read = onnx::read_model(folder / "a.onnx");
  onnx::write_model(read, folder / "b.onnx");
  CHECK(folder.read("a.onnx") == folder.read("b.onnx"));
  CHECK(read.graph.nodes[0].unknown == "\xF8\x07\x2A");
  CHECK(Numbers(onnx::to_tensor(read.graph.sparse_initialisers[0])) == Numbers{0, 5, 7, 0});
  const std::string text = to_string(read);
  for (const char* part :
       {"IR version 7, opset 13, home 1", "metadata author: nobody",
        "input t: map(string, sequence(optional(f32[...])))", "initialiser words: string[2]",
        "zero=0, real=0.5", "none=[]", "n = Neg(s)", "output y: i64[n,?]"})
    CHECK_MESSAGE(contains(text, part), part, text);
  check_error([&] { onnx::import_model(read); }, {"home.Odd (1 node, opset 1)"});

  CHECK(contains(onnx::serialise(read), "a remark"));
  onnx::strip_doc_strings(read);
  CHECK_FALSE(contains(onnx::serialise(read), "a remark"));
}

TEST_CASE("the helpers check their arguments") {
  const onnx::ValueInfo x = onnx::make_value_info("x", gc::f32, {});
  const onnx::ValueInfo y = onnx::make_value_info("y", gc::f32, {});
  const onnx::Node neg = make_node("Neg", {"x"}, {"y"});
  check_error([] { make_node("Neg", {"x"}, {}); }, {"an output"});
  check_error(
      [] {
        make_node("Elu", {"x"}, {"y"},
                  {make_attribute("alpha", 1.0), make_attribute("alpha", 2.0)});
      },
      {"alpha twice"});
  check_error([&] { onnx::make_graph("g", {neg, neg}, {x}, {y}); }, {"defines y twice"});
  check_error([&] { onnx::make_graph("g", {make_node("Neg", {"y"}, {"z"}), neg}, {x}, {y}); },
              {"y before"});
  check_error([&] { onnx::make_model(onnx::make_graph("g", {neg}, {}, {y}), {{"", 18}}); },
              {"uses x"});
  check_error([&] { onnx::make_model(onnx::make_graph("g", {neg}, {x}, {y}), {{"home", 1}}); },
              {"one opset"});
  check_error([] { onnx::make_tensor("t", {"a"}, {2}); }, {"1 string", "[2]"});
  check_error([] { onnx::make_sparse_tensor("s", floats({1, 2}), ints({3, 1}), {4}); }, {"rise"});
  check_error([] { onnx::make_sparse_tensor("s", floats({1}), ints({4}), {4}); },
              {"do not fit [4]"});
  check_error([] { onnx::map_type(gc::f32, onnx::tensor_type(gc::f32, {})); }, {"keys", "f32"});
  check_error(
      [] {
        onnx::make_function(
            "home", "F", {"x"}, {"y"},
            {make_node("Elu", {"x"}, {"y"},
                       {onnx::make_reference("alpha", onnx::Attribute::Kind::real, "a")})},
            {{"", 18}});
      },
      {"no attribute a"});
}

TEST_CASE("each opset has its least IR version") {
  for (const auto& [opset, version] :
       std::map<int, int>{{7, 3}, {9, 4}, {11, 6}, {13, 7}, {18, 8}, {19, 9}, {21, 10}, {23, 11}})
    CHECK(onnx::least_ir_version({{"", opset}}) == version);
  CHECK(onnx::least_ir_version({{"", 9}, {"ai.onnx.ml", 3}, {"home", 99}}) == 8);
  check_error([] { onnx::least_ir_version({{"", 99}}); }, {"no opset 99"});
}

TEST_CASE("external data stay external, and a model can replace its own files") {
  const TemporaryFolder folder;
  onnx::write_model(layer(), folder / "model.onnx", onnx::ExternalData::always);
  CHECK(folder.read("model.onnx").size() < 300);
  const onnx::Model read = onnx::read_model(folder / "model.onnx");
  onnx::write_model(read, folder / "model.onnx");
  CHECK(folder.files() == Names{"model.onnx", "model.onnx.data"});
  CHECK(same_bits(weights_of(onnx::read_model(folder / "model.onnx")), weights_of(layer())));
  onnx::write_model(read, folder / "whole.onnx", onnx::ExternalData::never);
  fs::remove(folder / "model.onnx.data");
  CHECK(same_bits(weights_of(onnx::read_model(folder / "whole.onnx")), weights_of(read)));
  check_error([&] { onnx::read_model(folder / "model.onnx"); },
              {"the tensor w", "model.onnx.data", "beside the model"});
}

TEST_CASE("external data must lie within the model's folder") {
  const TemporaryFolder folder;
  const std::string outside = folder.write("weights", gc::to_bytes(weights_of(layer())));
  fs::create_directories(folder / "inner/deeper");
  fs::create_symlink(outside, folder / "inner/link");
  fs::copy(outside, folder / "inner/deeper/weights");
  for (const std::string& location :
       {"../weights"s, "deeper/../../weights"s, outside, "link"s, ""s}) {
    check_error([&] { onnx::read_model(write_with_location(folder, location)); },
                {"within the model's folder"});
  }
  CHECK(same_bits(weights_of(onnx::read_model(write_with_location(folder, "./deeper/weights"))),
                  weights_of(layer())));
  check_error([&] { onnx::read_model(write_with_location(folder, "deeper/weights", "8")); },
              {"truncated", "2400"});
  check_error([&] { onnx::read_model(write_with_location(folder, "deeper/weights", "-1")); },
              {"no count of bytes"});
}

TEST_CASE("a file that is cut short or damaged is an error, or a model") {
  const TemporaryFolder folder;
  const std::string bytes = onnx::serialise(model_of(
      {make_node("Conv", {"x", "w"}, {"h"}, {make_attribute("pads", gc::Ints{1, 1})}),
       make_node("Reshape", {"h", "to"}, {"y"})},
      {{"x", gc::f32, {"n", 1, 4}}}, {"y"}, {{"w", gc::ones({1, 1, 3})}, {"to", ints({-1, 2})}}));
  for (std::size_t size = 0; size < bytes.size(); ++size)
    check_error([&] { gc::load(folder.write("m.onnx", bytes.substr(0, size))); }, {"m.onnx"});
  std::size_t refused = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    for (const int flip : {1, 8, 0x80}) {
      std::string damaged = bytes;
      damaged[at] = static_cast<char>(damaged[at] ^ flip);
      try {
        gc::verify(gc::load(folder.write("m.onnx", damaged)));
      } catch (const gc::Error&) {
        ++refused;
      }
    }
  }
  CHECK(refused > bytes.size());
  check_error(
      [&] { gc::load(folder.write("m.onnx", "version https://git-lfs.github.com/spec/v1\n")); },
      {"git lfs pull"});
}
