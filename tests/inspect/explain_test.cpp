// Summaries, and the explanation of one value.
#include <algorithm>

#include "support/models.hpp"

namespace {

namespace inspect = gc::inspect;
using Fate = inspect::Explanation::Fate;

gc::Program two_layers() {
  gc::Program program;
  gc::Value h = program.input("x", gc::f32, {"batch", 100});
  {
    const gc::ModuleScope outer(program, "encoder");
    const gc::ModuleScope inner(program, "first");
    h = gc::matmul(h, program.parameter("w", gc::ones({100, 50}))).named("z");
  }
  const gc::Value scaled = (h * 3).named("scaled");
  const gc::Value cut =
      gc::stop_gradient(program.parameter("cut", gc::ones({50}))).named("blocked");
  const gc::Value active = gc::erf(gc::sin(scaled) * gc::cos(h) + cut).named("active");
  program.parameter("idle", gc::ones({7}));
  const gc::ModuleScope head(program, "head");
  program.output(
      "y", gc::exp(gc::matmul(active, program.parameter("v", gc::ones({50, 2}))).named("logits")));
  program.output("best", gc::argmax(active));
  return program;
}

}  // namespace

TEST_CASE("a summary counts by module, and says what no gradient reaches") {
  const inspect::Summary summary = inspect::summarise({two_layers(), {{"batch", 8}}});
  REQUIRE(summary.modules.size() == 4);
  CHECK(summary.modules[0].parameters == 5000 + 50 + 7 + 100);
  CHECK(summary.modules[2].path == "encoder.first");
  CHECK(summary.modules[1].flops == 2 * 8 * 100 * 50);
  CHECK(summary.modules[3].parameters == 100);
  CHECK(summary.ops.at("matmul") == 2);
  CHECK(contains(summary.state[1].reason, "stop_gradient at explain_test.cpp"));
  CHECK(contains(summary.state[2].reason, "no output depends on it"));
  CHECK(summary.assumed.empty());
  const inspect::Summary::Memory memory = summary.memory.value_or(inspect::Summary::Memory());
  CHECK(memory.optimiser == 2 * 4 * 5100);
  gc::Program frozen = two_layers();
  frozen.freeze("x");
  CHECK(memory.arena ==
        gc::Function(frozen).plan(gc::CallKind::forward, {gc::ones({8, 100})}).arena_bytes());
  CHECK(inspect::summarise({two_layers()}).assumed == inspect::Dims{{"batch", 2}});
  check_error([] { inspect::summarise({two_layers(), {{"bach", 8}}}); }, {"did you mean batch"});
}

TEST_CASE("a summary names what blocks running or differentiating") {
  const onnx::Model odd =
      model_of({make_node("MatMul", {"x", "w"}, {"h"}), make_node("StringSplit", {"h"}, {"y"})},
               {{"x", gc::f32, {"batch", 2}}}, {"y"}, {{"w", gc::Random(0).normal({2, 3})}});
  const inspect::Summary summary = inspect::summarise(odd);
  CHECK(contains(summary.cannot_run, "StringSplit (1 node"));
  CHECK(summary.inputs.at(0).type == "f32[batch,2]");
  CHECK(summary.modules.at(0).parameters == 6);
  CHECK(summary.state.at(0).name == "w");
  CHECK_FALSE(summary.memory.has_value());

  const onnx::Model labels =
      model_of({make_node("ArgMax", {"x"}, {"y"})}, {{"x", gc::f32, {3, 2}}}, {"y"});
  CHECK(inspect::summarise(labels).cannot_run.empty());
  CHECK(contains(inspect::summarise(labels).cannot_differentiate, "not a float"));
  check_error([&] { inspect::summarise(labels, {.freeze = {"w"}}); }, {"no initialiser"});

  gc::register_op({.name = "test.opaque",
                   .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
                   .kernel = [](gc::KernelCall&) {}});
  const inspect::Summary opaque = inspect::summarise(
      {program_of({floats({1})}, [](const Values& x) { return gc::apply("test.opaque", x)[0]; })});
  CHECK(opaque.cannot_run.empty());
  CHECK(contains(opaque.cannot_differentiate, "has no gradient rule"));
}

TEST_CASE("why tells what becomes of a value at the cut") {
  const inspect::Subject subject{two_layers(), {{"batch", 8}}};
  const inspect::Explanation active = why(subject, "active");
  CHECK(active.fate == Fate::saved);
  CHECK(active.bytes == 8 * 50 * 4);
  CHECK(active.type == "f32[8,50]");
  REQUIRE(active.readers.size() == 1);
  CHECK(active.readers[0].purpose == "the gradient of matmul logits");
  CHECK(active.no_gradient.empty());
  CHECK(why(subject, "z").fate == Fate::saved);
  CHECK(why(subject, "scaled").fate == Fate::recomputed);
  CHECK(why(subject, "scaled").flops == 400);
  CHECK(why(subject, "logits").fate == Fate::not_needed);
  CHECK(why(subject, "w.grad").fate == Fate::backward);
  for (const char* name : {"x", "w", "y"}) CHECK(why(subject, name).fate == Fate::held);
  CHECK(inspect::why({two_layers(), {}, {}, false, {.save_policy = gc::SavePolicy::all}}, "scaled")
            .fate == Fate::saved);
  check_error([&] { why(subject, "activ"); }, {"did you mean active"});

  gc::Program sum;
  sum.output(
      "y",
      gc::sum((sum.input("x", gc::f32, {"n"}) + sum.input("b", gc::f32, {"m"})).named("both")));
  CHECK(inspect::why({sum}, "both").fate == Fate::shape_only);
}

TEST_CASE("why tells what stops a gradient") {
  inspect::Subject subject{two_layers()};
  CHECK(why(subject, "best").no_gradient == "it is not a float");
  CHECK(why(subject, "idle").no_gradient == "no output depends on it");
  CHECK(contains(why(subject, "cut").no_gradient, "stop_gradient"));
  CHECK(contains(why(subject, "blocked").no_gradient, "only through stop_gradient"));
  subject.program.freeze("x");
  subject.program.freeze("w");
  CHECK(why(subject, "w").no_gradient == "it is frozen");
  CHECK(why(subject, "z").no_gradient == "it depends on nothing that is trained");
}

TEST_CASE("why follows a value through the passes") {
  gc::Program program;
  const gc::Value w = program.parameter("w", gc::ones({4, 4, 3, 3}));
  const gc::Value image =
      gc::tanh(gc::conv(program.input("x", gc::f32, {2, 4, 9, 9}), w)).named("image");
  const gc::Value q = program.input("q", gc::f32, {2, 3, 16, 8});
  program.output("y", gc::conv(image, w));
  program.output("attended",
                 gc::matmul(gc::softmax(gc::matmul(q, gc::transpose(q))).named("weights"), q));
  gc::exp(q).named("spare");
  const inspect::Explanation moved = inspect::why({program}, "image");
  CHECK(moved.fate == Fate::saved);
  CHECK_FALSE(moved.stands_as.empty());
  CHECK(std::ranges::count(moved.readers, "conv_weights", &inspect::Explanation::Reader::op) == 1);
  CHECK(inspect::why({program}, "weights").removed_by == "attention");
  CHECK(contains(to_string(inspect::why({program}, "spare")), "never computed"));
}
