// Each check passes what is right, and names the op that is not.
#include <algorithm>

#include "support/support.hpp"

namespace {

namespace inspect = gc::inspect;
using Verdict = inspect::Finding::Verdict;

Names failures(const std::vector<inspect::Finding>& findings) {
  Names names;
  for (const inspect::Finding& finding : findings) {
    if (finding.verdict != Verdict::passed) names.push_back(finding.check);
  }
  return names;
}

gc::Program around(const std::function<gc::Value(const gc::Value&)>& middle) {
  gc::Random random(0);
  gc::Program program;
  const gc::Value table = program.parameter("table", random.normal({11, 8}));
  const gc::Value h =
      gc::tanh(gc::gather(table, program.input("tokens", gc::i64, {"batch", "length"})));
  const gc::Value logits = gc::matmul(middle(h), program.parameter("w", random.normal({8, 3})));
  program.output("loss",
                 gc::cross_entropy(logits, program.input("labels", gc::i64, {"batch", "length"})));
  return program;
}

}  // namespace

TEST_CASE("made-up inputs suit their use") {
  gc::Program program = around([](const gc::Value& h) { return h; });
  program.output("logarithm", gc::log(program.input("variance", gc::f32, {"batch", 40})));
  program.input("attention_mask", gc::f32, {2});
  const Tensors inputs =
      inspect::plausible_inputs({program, {{"length", 50}}, {{"variance", gc::ones({5, 40})}}});
  CHECK(inputs[0].sizes() == gc::Sizes{5, 50});
  CHECK(std::ranges::max(inputs[0].to_vector()) == 10);
  CHECK(std::ranges::max(inputs[1].to_vector()) == 2);
  CHECK(Numbers(inputs[3]) == Numbers{1, 1});
  CHECK(std::ranges::min(inspect::plausible_inputs({program})[2].to_vector()) > 0);
}

TEST_CASE(
    "a right program passes, with kinks, dropout, loops and gradients that are bent on purpose") {
  const auto turn = [](const Values& carry, const Values& items) {
    return gc::Scanned{{gc::sin(carry[0] * items[0])}, {}};
  };
  const std::vector<std::function<gc::Value(const gc::Value&)>> middles{
      [](const gc::Value& h) { return gc::dropout(gc::relu(h), 0.3); },
      [](const gc::Value& h) { return h + gc::relu(h - gc::stop_gradient(h)); },
      [](const gc::Value& h) { return h * gc::stop_gradient(h); },
      [](const gc::Value& h) { return gc::cast(gc::exp(gc::cast(h, gc::bf16)), gc::f32); },
      [&](const gc::Value& h) { return h + gc::scan({h[0]}, {h}, turn).carry[0]; }};
  for (const auto& middle : middles) {
    const std::vector<inspect::Finding> findings = inspect::check({around(middle)});
    CHECK_MESSAGE(failures(findings).empty(), to_string(findings));
  }
}

TEST_CASE("a wrong gradient rule is named") {
  gc::register_op({.name = "test.cube",
                   .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
                   .kernel =
                       [](gc::KernelCall& call) {
                         std::ranges::transform(call.inputs[0].as<float>(),
                                                call.outputs[0].as<float>().begin(),
                                                [](float x) { return x * x * x; });
                       },
                   .gradient =
                       [](const gc::GradientCall& call) {
                         return Values{call.seeds[0] * 2 * call.inputs[0] * call.inputs[0]};
                       }});
  const std::vector<inspect::Finding> findings =
      inspect::check({around([](const gc::Value& h) { return gc::apply("test.cube", {h})[0]; })});
  CHECK(failures(findings) == Names{"differences"});
  CHECK_MESSAGE(contains(findings[2].detail, "the first op that disagrees is test.cube"),
                findings[2].detail);
}

TEST_CASE("the op that gives a NaN is named") {
  const std::vector<inspect::Finding> findings = inspect::check(
      {around([](const gc::Value& h) { return gc::sqrt(h); })}, {.skip = {"differences"}});
  CHECK(findings[1].verdict == Verdict::failed);
  CHECK(contains(findings[1].detail, "sqrt at check_test.cpp"));
  CHECK(findings[2].verdict == Verdict::skipped);
  check_error([] { inspect::check({}, {.skip = {"device"}}); }, {"did you mean devices"});
}

TEST_CASE("the first op on which two devices disagree is named") {
  // The cpu's products read subnormal numbers as zeros.
  const Tensors x{gc::full({4, 4}, 1e-40), gc::full({4, 4}, 1e30)};
  inspect::Subject subject{
      program_of(x, [](const Values& v) { return gc::sin(gc::matmul(-v[0], v[1])); }),
      {},
      {{"x0", x[0]}, {"x1", x[1]}},
      true};
  subject.options.device = gc::Device();
  CHECK(contains(check(subject)[3].detail,
                 "the first op that disagrees is matmul at check_test.cpp"));
  subject.options.without = {"flush_subnormals"};
  CHECK(check(subject)[3].verdict == Verdict::passed);
}

TEST_CASE("a pass that changes a result is named") {
  inspect::Subject subject{around([](const gc::Value& h) { return gc::sin(h); })};
  const auto rule = [](gc::Program&, const gc::Op& op) {
    return op.name == "sin" ? op.inputs : Values();
  };
  subject.options.passes.joint.add(
      {"small_angles", [=](gc::Program program) { return gc::rewrite(std::move(program), rule); }});
  const std::vector<inspect::Finding> findings = check(subject);
  CHECK(failures(findings) == Names{"differences", "devices"});
  CHECK_MESSAGE(contains(findings[3].detail, "without the pass small_angles"), findings[3].detail);
}

TEST_CASE("looking at a program changes none of its state") {
  gc::Program program;
  const gc::Value mean = program.buffer("mean", gc::zeros({3}));
  program.output("y", gc::sin(gc::batch_norm(program.input("x", gc::f32, {8, 3}), {}, {}, mean,
                                             program.buffer("variance", gc::ones({3})))));
  CHECK(failures(inspect::check({program})).empty());
  const gc::Profile profile = inspect::profile({program}, 0.001);
  CHECK(totals(profile, gc::ProfileBy::half).size() == 2);
  CHECK(inspect::budget_curve({program}, 0.001).at(0).seconds > 0);
  CHECK(Numbers(program.state("mean")) == Numbers{0, 0, 0});
}
