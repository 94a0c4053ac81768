// Each check of checked mode, against an op that lies.
#include <bit>
#include <cmath>
#include <cstdlib>

#include "support/support.hpp"

namespace {

using Kernel = std::function<void(gc::KernelCall&)>;

void fill_outputs(gc::KernelCall& call) {
  for (const gc::View& output : call.outputs) std::ranges::fill(output.as<float>(), 0.0F);
}

/// Registers an op of any number of operands, whose outputs are like its first and start as zeros.
std::string define(const Kernel& kernel, const gc::Schema& schema = {}, std::size_t outputs = 1) {
  static int count = 0;
  const std::string name = "test.op" + std::to_string(count++);
  gc::register_op({.name = name,
                   .max_operands = gc::OpDef::any_number,
                   .type = [=](const gc::OpSignature& in) { return std::vector(outputs, in[0]); },
                   .kernel =
                       [=](gc::KernelCall& call) {
                         if (schema.mutates.empty()) fill_outputs(call);
                         kernel(call);
                       },
                   .schema = [=](const gc::Attributes&, std::size_t) { return schema; }});
  return name;
}

/// Applies an op to the inputs a, b and c, giving out0, out1...
gc::Program applying(const std::string& op) {
  gc::Program program;
  Values inputs;
  for (const char* name : {"a", "b", "c"}) inputs.push_back(program.input(name, gc::f32, {2, 2}));
  for (const gc::Value& output : gc::apply(op, inputs))
    program.output("out" + std::to_string(program.outputs().size()), output);
  return program;
}

Tensors inputs() {
  return {floats({1, 2, 3, 4}, {2, 2}), floats({NAN, 0, 7, 8}, {2, 2}), gc::ones({2, 2})};
}

gc::Options checked(gc::StopAt stop_at = gc::StopAt::nothing) {
  return {.checked = gc::CheckedMode{.stop_at = stop_at}};
}

void check_caught(const std::string& op, Names fragments) {
  const Tensors given = inputs();
  fragments.push_back(op + " at checked_test.cpp");
  check_error([&] { gc::Function(applying(op), checked()).run(given); }, fragments);
  CHECK(std::ranges::equal(given, inputs(), same_bits));
}

}  // namespace

TEST_CASE("it logs every op, mutation and alias, and changes no result") {
  const std::string negate = define(
      [](gc::KernelCall& call) {
        for (float& x : call.inputs[0].as<float>()) x = -x;
      },
      {.mutates = {0}, .aliases = {{0, 0}}});
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {2, 2});
  const gc::Value flat = gc::reshape(gc::tanh(x).named("h"), {4}).named("flat");
  program.output("y", gc::exp(gc::apply(negate, {flat})[0].named("negated")) + 1);
  gc::Function f(program, checked());
  const Tensors given{inputs()[0]};
  CHECK(same_bits(f.run(given)[0], gc::Function(program).run(given)[0]));
  const gc::CheckLog log = f.check_log();
  CHECK(log.ops == Names{"tanh", "reshape", negate, "exp", "add"});
  CHECK(log.mutations == std::vector<gc::CheckLog::Mutation>{{negate, "flat"}});
  CHECK(log.aliases ==
        std::vector<gc::CheckLog::Alias>{{"reshape", "h", "flat"}, {negate, "flat", "negated"}});
  CHECK(contains(to_string(log), "mutation: " + negate +
                                     " wrote flat\nalias: reshape gave flat in the memory of h\n"));
  f.reset_check_log();
  CHECK(to_string(f.check_log()) == "ops: \n");
}

TEST_CASE("an honest op passes, though its operand holds NaN") {
  const gc::Function f(applying(define([](gc::KernelCall& call) {
                         call.outputs[0].as<float>()[0] = call.inputs[1].as<float>()[2];
                       })),
                       checked());
  CHECK(Numbers(f.run(inputs())[0]) == Numbers{7, 0, 0, 0});
  CHECK(f.check_log().mutations.empty());
}

TEST_CASE("an undeclared write to an operand is caught, in any place of a list") {
  const auto flip_bit = [](std::size_t operand, std::size_t element, std::uint32_t bit) {
    return define([=](gc::KernelCall& call) {
      float& x = call.inputs[operand].as<float>()[element];
      x = std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) ^ bit);
    });
  };
  check_caught(flip_bit(2, 3, 1), {"bytes of operand 2 (c)"});
  check_caught(flip_bit(1, 0, 1), {"bytes of operand 1 (b)"});           // one NaN for another
  check_caught(flip_bit(1, 1, 0x80000000), {"bytes of operand 1 (b)"});  // 0 to -0
  check_caught(define([](gc::KernelCall& call) { call.inputs[0].sizes = {4, 1}; }),
               {"shape of operand 0 (a)"});
  check_caught(define([](gc::KernelCall& call) { call.inputs[1].strides = {1, 2}; }),
               {"strides of operand 1 (b)"});
  check_caught(define([](gc::KernelCall& call) { call.inputs[2].data = call.inputs[0].data; }),
               {"storage of operand 2 (c)"});
}

TEST_CASE("mutability may depend on an attribute") {
  gc::register_op({.name = "test.counter",
                   .attributes = {"training"},
                   .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
                   .kernel =
                       [](gc::KernelCall& call) {
                         call.outputs[0].as<float>()[0] = ++call.inputs[0].as<float>()[0];
                       },
                   .schema =
                       [](const gc::Attributes& attributes, std::size_t) {
                         return attributes.get<bool>("training")
                                    ? gc::Schema{.mutates = {0}, .aliases = {{0, 0}}}
                                    : gc::Schema{};
                       }});
  const auto run = [](bool training) {
    gc::Program program;
    const gc::Value count = program.buffer("count", floats({0}));
    program.update(count, gc::apply("test.counter", {count}, {{"training", training}})[0]);
    gc::Function(program, checked()).run();
    return program.state("count").item();
  };
  CHECK(run(true) == 1);
  check_error([&] { run(false); }, {"test.counter", "bytes of operand 0 (count)"});
}

TEST_CASE("an undeclared alias is caught, and a declared one is logged") {
  const Kernel returns_b = [](gc::KernelCall& call) { call.outputs[0] = call.inputs[1]; };
  const Kernel transposes_a = [](gc::KernelCall& call) {
    call.outputs[0].data = call.inputs[0].data;
    call.outputs[0].strides = {1, 2};
  };
  check_caught(define(returns_b), {"output 0 (out0) is operand 1 (b)"});
  check_caught(define(returns_b, {.aliases = {{0, 0}}}), {"output 0 (out0) is operand 1 (b)"});
  check_caught(define(transposes_a), {"output 0 (out0) overlaps operand 0 (a)"});
  check_caught(
      define([](gc::KernelCall& call) { call.outputs[1].data = call.outputs[0].data; }, {}, 2),
      {"output 1 (out1) is output 0 (out0)"});

  const std::string honest = define(transposes_a, {.aliases = {{0, 0}}});
  const gc::Function f(applying(honest), checked());
  CHECK(Numbers(f.run(inputs())[0]) == Numbers{1, 3, 2, 4});
  CHECK(f.check_log().aliases == std::vector<gc::CheckLog::Alias>{{honest, "a", "out0"}});
  CHECK(Numbers(gc::Function(applying(honest)).run(inputs())[0]) == Numbers{1, 3, 2, 4});
}

TEST_CASE("a write outside a buffer is caught") {
  check_caught(
      define([](gc::KernelCall& call) { static_cast<float*>(call.outputs[0].data)[4] = 1; }),
      {"wrote outside output 0 (out0)"});
  check_caught(
      define([](gc::KernelCall& call) { static_cast<float*>(call.inputs[1].data)[-1] = 1; }),
      {"wrote outside operand 1 (b)"});
  check_caught(define([](gc::KernelCall& call) { *call.workspace.data() = std::byte{1}; }),
               {"wrote outside its workspace"});
}

TEST_CASE("a read of a shape-only operand is caught") {
  const Kernel peeks = [](gc::KernelCall& call) {
    call.outputs[0].as<float>()[0] = call.inputs[2].as<float>()[1] == 0 ? 1 : 2;
  };
  check_caught(define(peeks, {.shape_only = {1, 2}}), {"read operand 2 (c)", "shape-only"});
}

TEST_CASE("a read of a released buffer is caught") {
  static const float* kept = nullptr;
  const std::string keeps =
      define([](gc::KernelCall& call) { kept = call.inputs[0].as<float>().data(); });
  const std::string reads =
      define([](gc::KernelCall& call) { call.outputs[0].as<float>()[0] = *kept; });
  gc::Program program;
  const gc::Value early = gc::exp(program.input("x", gc::f32, {2, 2})).named("early");
  program.output("y", gc::apply(reads, {gc::apply(keeps, {early})[0]})[0]);
  check_error([&] { gc::Function(program, checked()).run({inputs()[0]}); },
              {reads + " at", "buffer of early", "released"});
}

TEST_CASE("on request it stops at the first NaN or infinity, and says where that came from") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {1});
  const gc::ModuleScope scope(program, "head");
  const std::string place = "at checked_test.cpp:" + std::to_string(__LINE__ + 1) + " (head)";
  const gc::Value logarithm = gc::log(x).named("logarithm");
  program.output("y", gc::where(x > 0, logarithm, 2 * x));
  const Tensors zero{floats({0})};
  CHECK(std::isnan(gc::Function(program).forward(zero).tape.backward()[0].item()));
  CHECK(std::isnan(gc::Function(program, checked()).forward(zero).tape.backward()[0].item()));
  check_error([&] { gc::Function(program, checked(gc::StopAt::non_finite)).forward(zero); },
              {"log " + place, "(logarithm) holds infinity"});
  gc::Tape tape = gc::Function(program, checked(gc::StopAt::nan)).forward(zero).tape;
  check_error([&] { tape.backward(); },
              {"div in the gradient of log logarithm " + place, "holds NaN"});
}

TEST_CASE("the environment turns it on") {
  const gc::Program program =
      program_of({floats({-1})}, [](const Values& v) { return gc::sqrt(v[0]); });
  setenv("GRADCUT_CHECKED", "nan", 1);
  check_error([&] { gc::Function(program).run({floats({-1})}); }, {"sqrt at", "NaN"});
  setenv("GRADCUT_CHECKED", "1", 1);
  const gc::Function f(program);
  f.run({floats({-1})});
  CHECK(f.check_log().ops == Names{"sqrt"});
  setenv("GRADCUT_CHECKED", "yes", 1);
  check_error([&] { const gc::Function refused(program); }, {"GRADCUT_CHECKED", "yes"});
  unsetenv("GRADCUT_CHECKED");
}

TEST_CASE("a call that stops at a NaN changes no state") {
  gc::Program program;
  const gc::Value count = program.buffer("count", floats({0}));
  program.update(count, count + 1);
  program.output("y", gc::log(program.input("x", gc::f32, {1})));
  check_error([&] { gc::Function(program, checked(gc::StopAt::nan)).run({floats({-1})}); },
              {"NaN"});
  CHECK(program.state("count").item() == 0);
}
