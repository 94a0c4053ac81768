// Custom ops and gradients, through the public headers alone.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "support/support.hpp"

namespace {

/// factor * x^3, with a gradient that is `error` times the true one.
gc::OpDef cube(const std::string& name, double error = 1) {
  return {.name = name,
          .attributes = {"factor"},
          .type =
              [](const gc::OpSignature& in) {
                if (in[0].dtype != gc::f64) throw gc::Error("it needs f64, not " + in.describe(0));
                return std::vector{in[0]};
              },
          .kernel =
              [](gc::KernelCall& call) {
                const double factor = call.attributes.get<double>("factor");
                std::ranges::transform(call.inputs[0].as<double>(),
                                       call.outputs[0].as<double>().begin(), [&](double x) {
                                         if (x > 1000) throw std::range_error("too large");
                                         return factor * x * x * x;
                                       });
              },
          .gradient =
              [error](const gc::GradientCall& call) {
                const double factor = error * call.attributes.get<double>("factor");
                return Values{call.seeds[0] * (3 * factor) * call.inputs[0] * call.inputs[0]};
              }};
}

gc::Program applying(const gc::OpDef& def) {
  gc::register_op(def);
  gc::Program program;
  const gc::Value x = program.input("x", gc::f64, {"rows", 2});
  program.output("y", gc::apply(def.name, {gc::transpose(x)}, {{"factor", 2.0}})[0]);
  return program;
}

Tensors square() { return {floats({1, 2, 3, 4}, {2, 2}).to(gc::f64)}; }

}  // namespace

TEST_CASE("a custom op runs on every device, with contiguous operands, and is differentiated") {
  gc::Program program = applying(cube("test.cube"));
  for (const gc::Options& options : all_devices()) {
    auto [outputs, tape] = gc::Function(program, options).forward(square());
    CHECK(Numbers(outputs[0]) == Numbers{2, 54, 16, 128});
    CHECK(Numbers(tape.backward()[0]) == Numbers{6, 24, 54, 96});
  }
  const TemporaryFolder folder;
  gc::save(program, folder / "cube.json");
  CHECK(Numbers(gc::Function(gc::load(folder / "cube.json")).run(square())[0]) ==
        Numbers{2, 54, 16, 128});
  check_error([&] { gc::apply("test.cube", {program.input("z", gc::f32, {})}, {{"factor", 1.0}}); },
              {"test.cube at custom_op_test.cpp", "it needs f64, not z f32[]"});
}

TEST_CASE("gradcheck passes a right gradient and names the element of a wrong one") {
  CHECK(gc::gradcheck(applying(cube("test.right")), square()).passed);
  const gc::GradcheckReport report = gc::gradcheck(applying(cube("test.wrong", 1.001)), square());
  CHECK_FALSE(report.passed);
  CHECK(contains(report.message, "of x: the gradient is"));
  const Tensors single{floats({0.5, -1})};
  CHECK(gc::gradcheck(program_of(single, [](const Values& v) { return gc::tanh(v[0]); }), single)
            .passed);
  CHECK_FALSE(gc::gradcheck(program_of({ints({1})}, [](const Values& v) { return v[0] * 0.5; }),
                            {ints({1})})
                  .passed);
}

TEST_CASE("an exception from a kernel passes through, and leaves the Function usable") {
  const gc::Function f(applying(cube("test.throwing")));
  CHECK_THROWS_AS(f.forward({gc::full({2, 2}, 5000, gc::f64)}), std::range_error);
  CHECK(f.statistics().scopes_leased == 0);
  CHECK(Numbers(f.forward(square()).outputs[0]) == Numbers{2, 54, 16, 128});
}

TEST_CASE("an op without a gradient rule is an error only where a gradient must pass") {
  gc::OpDef def = cube("test.opaque");
  def.gradient = nullptr;
  gc::Program program = applying(def);
  check_error([&] { gc::append_backward(program); },
              {"test.opaque at custom_op_test.cpp", "no gradient rule"});
  program.freeze("x");
  CHECK_FALSE(gc::Function(program).forward(square()).tape.backward()[0].defined());
}

TEST_CASE("a mutating op gets a copy while anything else needs the old value") {
  gc::register_op(
      {.name = "test.increment",
       .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
       .kernel = [](gc::KernelCall& call) { ++call.inputs[0].as<float>()[0]; },
       .schema = [](const gc::Attributes&,
                    std::size_t) { return gc::Schema{.mutates = {0}, .aliases = {{0, 0}}}; }});
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {1});
  const gc::Value once = gc::apply("test.increment", {x})[0];
  program.output("y", gc::apply("test.increment", {once})[0] * 100 + once * 10 + x);
  const Tensors one{floats({1})};
  CHECK(gc::Function(program).run(one)[0].item() == 321);
  CHECK(one[0].item() == 1);
}

TEST_CASE("bad definitions are refused") {
  check_error([] { gc::register_op(cube("cube")); }, {"prefix and a dot"});
  check_error([] { gc::register_op({.name = "test.empty"}); }, {"type rule and a kernel"});
  gc::OpDef def = cube("test.bad_schema");
  def.schema = [](const gc::Attributes&, std::size_t) { return gc::Schema{.mutates = {3}}; };
  check_error([&] { applying(def); }, {"schema names operand 3"});
  check_error([&] { gc::register_op(def); }, {"test.bad_schema exists already"});
}

TEST_CASE("a piece of a program can have a gradient of its own") {
  const Body straight_through = [](const Values& v) {
    const auto rounded = [](const Values& in) { return Values{gc::round(in[0] * in[1])}; };
    const auto unrounded = [](const gc::GradientCall& call) {
      return Values{call.seeds[0] * call.inputs[1], {}};
    };
    return gc::with_gradient(v, rounded, unrounded)[0] * 10;
  };
  const Tensors x{floats({0.4, 0.9}), floats({2})};
  CHECK(Numbers(evaluate(x, straight_through)) == Numbers{10, 20});
  CHECK(Numbers(gradients_of(x, straight_through)[0]) == Numbers{20, 20});
  CHECK(Numbers(gradients_of(x, straight_through)[1]) == Numbers{0});
  const Body captures = [](const Values& v) {
    return gc::with_gradient(
        {v[0]}, [&](const Values& in) { return Values{in[0] * v[1]}; },
        [](const auto& call) { return call.seeds; })[0];
  };
  check_error([&] { evaluate(x, captures); },
              {"with_gradient at", "reads x1, which is not among its inputs"});
}
