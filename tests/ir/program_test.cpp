#include "ir/graph.hpp"
#include "support/support.hpp"

namespace {

gc::Program layer() {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 3});
  const gc::Value w = program.parameter("fc.weight", gc::ones({3, 2}));
  const gc::ModuleScope scope(program, "fc");
  program.output("y", gc::sum(gc::matmul(x, w) * 0.5, {1}));
  return program;
}

}  // namespace

TEST_CASE("the printer gives the same text every time") {
  CHECK(to_string(layer()) == R"(plain program {
  input x: f32[batch,3]
  parameter fc.weight: f32[3,2]
  matmul_2: f32[batch,2] = matmul(x, fc.weight)  # fc
  constant_3: f32[] = constant(value=f32[] {0.5})  # fc
  mul_4: f32[batch,2] = mul(matmul_2, constant_3)  # fc
  y: f32[batch] = sum(mul_4, axes=[1], keep_dims=false)  # fc
  output y
}
)");
  CHECK(to_string(gc::split(gc::append_backward(layer())).backward) ==
        to_string(gc::split(gc::append_backward(layer())).backward));
  gc::Program odd;
  odd.input("a\n\x1b\"b", gc::f32, {});
  CHECK(contains(to_string(odd), R"(input "a\x0a\x1b\"b": f32[])"));
}

TEST_CASE("every value has one name, and a made-up name makes way for a chosen one") {
  gc::Program program = layer();
  const gc::Value product = program.value("matmul_2");
  program.input("matmul_2", gc::i32, {});
  CHECK(product.name() != "matmul_2");
  CHECK(program.value(product.name()).dtype() == gc::f32);
  check_error([&] { program.input("x", gc::f32, {}); }, {"already has a value named x"});
  check_error([&] { program.output("y", program.value("y")); }, {"already has an output named y"});
  check_error([&] { program.output("x", product); }, {"already has a value named x"});
  check_error([&] { program.value("fc.wieght"); },
              {"no value named fc.wieght; did you mean fc.weight?"});
  check_error([&] { program.input("z", gc::f32, {-2}); }, {"cannot declare z", "negative"});
  check_error([&] { program.update(program.value("x"), product); },
              {"x is not a parameter or buffer"});
  check_error([&] { program.update(program.value("fc.weight"), program.value("y")); },
              {"fc.weight f32[3,2] with y f32[batch]"});
  verify(program);
}

TEST_CASE("a copy has its own graph and shares the state") {
  const gc::Program original = layer();
  gc::Program copy = original;
  copy.output("z", -copy.value("y"));
  CHECK_FALSE(original.has_value("z"));
  CHECK(copy.state("fc.weight").is_same(original.state("fc.weight")));
  check_error([&] { copy.output("stray", original.value("y")); }, {"another program"});
}

TEST_CASE("an op records its module and its line, and an exception unwinds the path") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {2});
  for (int call = 0; call < 2; ++call) {
    const auto failing = [&] {
      const gc::ModuleScope outer(program, "block");
      gc::exp(x);
      gc::sum(x, {5});
    };
    check_error(failing, {"axis 5"});
  }
  const int line = __LINE__ + 1;
  gc::mean(x);
  const std::vector<gc::Op> ops = program.ops();
  CHECK(ops[0].module == "block");
  CHECK(ops[1].module == "block@1");
  CHECK(ops.back().module.empty());
  CHECK(ops.back().location == "program_test.cpp:" + std::to_string(line));
}

TEST_CASE("the verifier finds each kind of fault, and shows the ops around it") {
  const auto check_fault = [](const std::function<void(gc::ir::Graph&)>& damage,
                              const Names& fragments) {
    gc::Program program = layer();
    damage(gc::ir::Graph::of(program));
    check_error([&] { verify(program); }, fragments);
  };
  using gc::ir::Graph;
  check_fault([](Graph& graph) { std::swap(graph.nodes[0], graph.nodes[2]); },
              {"mul at", "uses matmul_2", "> mul_4:", "  constant_3:"});
  check_fault([](Graph& graph) { graph.nodes.push_back(graph.nodes[0]); },
              {"matmul_2 is defined twice"});
  check_fault([](Graph& graph) { graph.values[2].type.dtype = gc::f64; },
              {"declared as f64[batch,2], but the op gives f32[batch,2]"});
  check_fault([](Graph& graph) { graph.nodes[3].attributes.set("axes", gc::Ints{2}); },
              {"sum at", "axis 2"});
  check_fault([](Graph& graph) { graph.nodes.pop_back(); }, {"an output uses y"});
  check_fault([](Graph& graph) { graph.results.push_back(graph.results[0]); },
              {"y is listed twice"});
  check_fault(
      [](Graph& graph) {
        graph.part = gc::Part::backward;
        graph.sources[0].role = gc::ir::Source::Role::shape;
      },
      {"reads x, of which only the shape is kept"});
  check_fault([](Graph& graph) { graph.updates.push_back({0, 0}); },
              {"x is updated, but it is not a parameter"});
}
