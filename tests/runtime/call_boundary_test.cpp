#include <algorithm>

#include "support/support.hpp"

namespace {

using Types = gc::Tree<gc::Type>;
using ValueTree = gc::Tree<gc::Value>;
using TensorTree = gc::Tree<gc::Tensor>;

/// y = w * x, with both of two elements.
gc::Program scaling() {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {2});
  program.output("y", program.parameter("w", floats({3, 4})) * x);
  return program;
}

}  // namespace

TEST_CASE("inputs and outputs nest, literals keep their value, and an absent output stays absent") {
  gc::Program program;
  const gc::Type vector{gc::f32, {2}};
  const ValueTree batch = program.input(
      "batch", Types::map({{"pair", Types::list({vector, vector})}, {"scale", gc::Literal(2.0)}}));
  const gc::Value a = batch["pair"][0].leaf();
  const gc::Value b = batch["pair"][1].leaf();
  program.output(
      "out",
      ValueTree::map(
          {{"sums", ValueTree::list({a + b, a * std::get<double>(batch["scale"].literal())})},
           {"label", gc::Literal("text")},
           {"optional", {}},
           {"undefined", gc::Value()}}));
  program.output("plain", a * b);
  CHECK(names_of(program.inputs()) == Names{"batch.pair.0", "batch.pair.1"});

  const gc::Function f(program);
  const auto with_scale = [](double scale) {
    return TensorTree::map(
        {{"batch", TensorTree::map({{"pair", TensorTree::list({floats({1, 2}), floats({3, 4})})},
                                    {"scale", gc::Literal(scale)}})}});
  };
  auto [outputs, tape] = f.forward(with_scale(2));
  const TensorTree tree = outputs.tree();
  CHECK(Numbers(tree["out"]["sums"][0].leaf()) == Numbers{4, 6});
  CHECK(Numbers(tree["out"]["sums"][1].leaf()) == Numbers{2, 4});
  CHECK(Numbers(tree["plain"].leaf()) == Numbers{3, 8});
  CHECK(std::get<std::string>(tree["out"]["label"].literal()) == "text");
  CHECK(tree["out"]["optional"].is_absent());
  CHECK(tree["out"]["undefined"].is_absent());

  const TensorTree seeds = TensorTree::map(
      {{"out", TensorTree::map({{"sums", TensorTree::list({floats({1, 1}), floats({1, 0})})}})}});
  const TensorTree gradients = tape.backward(seeds).tree();
  CHECK(Numbers(gradients["batch"]["pair"][0].leaf()) == Numbers{3, 1});
  CHECK(Numbers(gradients["batch"]["pair"][1].leaf()) == Numbers{1, 1});
  check_error([&] { f.run(with_scale(3)); }, {"batch.scale was 2", "got 3"});
}

TEST_CASE("a value returned twice is computed once, fills both places, and its seeds add") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {1});
  const gc::Value square = x * x;
  program.output("a", square);
  program.output("b", square);
  const gc::Function checked(program, {.device = {}, .checked = gc::CheckedMode{}});
  checked.forward({floats({3})});
  CHECK(std::ranges::count(checked.check_log().ops, "mul") == 1);
  auto [outputs, tape] = gc::Function(program).forward({floats({3})});
  CHECK(outputs["a"].item() == 9);
  CHECK(outputs["b"].item() == 9);
  CHECK(tape.backward({floats({1}), floats({10})})["x"].item() == 66);
}

TEST_CASE("an input returned directly has the seed plus the gradient of its other uses") {
  for (const std::string name : {"x", "same"}) {
    gc::Program program;
    const gc::Value x = program.input("x", gc::f32, {1});
    program.output(name, x);
    program.output("y", 3 * x);
    gc::Tensor input = floats({2});
    auto [outputs, tape] = gc::Function(program).forward({input});
    CHECK(tape.backward({floats({10}), floats({1})})["x"].item() == 13);
    input.write<float>()[0] = 7;
    CHECK(outputs[name].item() == 2);
  }
}

TEST_CASE("a seed that is not supplied counts as zeros") {
  gc::Program program;
  const gc::Value h = 2 * program.input("x", gc::f32, {1});
  program.output("h", h);
  program.output("y", 3 * h);
  const gc::Function f(program);
  const gc::Tensor one = floats({1});
  CHECK(f.forward({one}).tape.backward({one, one})[0].item() == 8);
  CHECK(f.forward({one}).tape.backward({one})[0].item() == 2);
  CHECK(f.forward({one}).tape.backward({gc::Tensor(), one})[0].item() == 6);
  CHECK(f.forward({one}).tape.backward({{"y", one}})[0].item() == 6);
  CHECK(f.forward({one}).tape.backward()[0].item() == 8);
}

TEST_CASE("one tensor in two slots gets two gradients, and a parameter used twice gets the sum") {
  const gc::Tensor x = floats({1});
  const gc::Results slots =
      gradients_of({x, x}, [](const Values& v) { return 2 * v[0] + 3 * v[1]; });
  CHECK(slots[0].item() == 2);
  CHECK(slots[1].item() == 3);
  gc::Program program;
  const gc::Value w = program.parameter("w", x);
  program.output("y", 2 * w + 3 * w);
  CHECK(gc::Function(program).forward().tape.backward()["w"].item() == 5);
}

TEST_CASE("gradient slots stay positional, whatever has no gradient") {
  gc::Program program;
  const gc::Value used = program.parameter("used", floats({2}));
  program.parameter("unreached", floats({5}));
  const gc::Value count = program.input("count", gc::i64, {1});
  program.input("ignored", gc::f32, {2});
  const gc::Value frozen = program.input("frozen", gc::f32, {1});
  program.freeze("frozen");
  program.output("stopped", gc::stop_gradient(used * 10));
  program.output("loss", gc::sum(used * count * frozen));
  const gc::Function f(program);
  const Tensors inputs{ints({3}), floats({1, 1}), floats({2})};

  gc::Tape tape = f.forward(inputs).tape;
  check_error([&] { tape.backward({floats({1})}); }, {"stopped takes no seed"});
  const gc::Results gradients = tape.backward();
  CHECK(gradients.names() == Names{"count", "ignored", "frozen", "used", "unreached"});
  CHECK_FALSE(gradients["count"].defined());
  CHECK(Numbers(gradients["ignored"]) == Numbers{0, 0});
  CHECK_FALSE(gradients["frozen"].defined());
  CHECK(gradients["used"].item() == 6);
  CHECK_FALSE(gradients["unreached"].defined());

  gc::Updater(f, gc::SGD{.rate = 1}).step(gradients);
  const gc::Function step(gc::training_step(program, "loss", gc::SGD{.rate = 1, .momentum = 0.5}));
  step.run(inputs);
  CHECK(f.state("used").item() == -10);
  CHECK(f.state("unreached").item() == 5);
  CHECK_FALSE(step.program().has_value("optimiser.velocity.unreached"));
}

TEST_CASE("with nothing differentiable backward is empty, and a program with no ops runs") {
  const gc::Program counting = program_of({ints({1})}, [](const Values& v) { return v[0] * 0.5; });
  CHECK(gc::split(gc::append_backward(counting)).backward.ops().empty());
  CHECK_FALSE(gc::Function(counting).forward({ints({1})}).tape.backward()[0].defined());
  auto [outputs, tape] = gc::Function(gc::Program()).forward();
  CHECK(outputs.size() == 0);
  CHECK(tape.backward().size() == 0);
}

TEST_CASE("parameters are bound at each call, so an update needs no rebuild") {
  gc::Function f(scaling());
  const Tensors x{floats({1, 2})};
  CHECK(Numbers(f.run(x)[0]) == Numbers{3, 8});
  f.state("w").write<float>()[0] = 5;
  CHECK(Numbers(f.run(x)[0]) == Numbers{5, 8});
  f.set_state("w", floats({-1, -1}));
  CHECK(Numbers(f.run(x)[0]) == Numbers{-1, -2});
  CHECK(f.statistics().misses == 1);
  CHECK(Numbers(f.program().state("w")) == Numbers{-1, -1});
}

TEST_CASE("strided inputs, seeds and state work") {
  const gc::Tensor grid = floats({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto column = [&](int i) { return grid.slice(1, i, i + 1).reshape({2}); };
  REQUIRE_FALSE(column(0).is_contiguous());
  gc::Program program = scaling();
  program.set_state("w", column(2));
  program.update(program.value("w"), program.value("w") + 10);
  auto [outputs, tape] = gc::Function(program).forward({column(0).slice(0, -1, -gc::to_end, -1)});
  CHECK(Numbers(outputs[0]) == Numbers{12, 6});
  const gc::Results gradients = tape.backward({column(1)});
  CHECK(Numbers(gradients["x"]) == Numbers{6, 30});
  CHECK(Numbers(gradients["w"]) == Numbers{8, 5});
  CHECK(Numbers(grid) == Numbers{1, 2, 13, 4, 5, 16});
}

TEST_CASE("an input on another device is copied over") {
  const gc::Device elsewhere("reference");
  gc::Tensor x = floats({1, 2}).to(elsewhere);
  auto [outputs, tape] = gc::Function(scaling(), {.device = {}}).forward({x});
  CHECK(outputs[0].device() == gc::Device("cpu"));
  x.write<float>()[0] = 100;  // the tape has the copy
  CHECK(Numbers(tape.backward()["w"]) == Numbers{1, 2});
  CHECK(gc::Function(scaling(), {.device = elsewhere}).run({floats({1, 2})})[0].device() ==
        elsewhere);
}

TEST_CASE("a wrong input is an error that gives the name, what was expected and what came") {
  gc::Function f(scaling());
  const gc::Tensor good = floats({1, 2});
  check_error([&] { f.run({good, good}); }, {"takes 1 input [x]", "got 2"});
  check_error([&] { f.run(); }, {"takes 1 input [x]", "got 0"});
  check_error([&] { f.run({{"z", good}}); }, {"no input named z", "[x]"});
  check_error([&] { f.run({{"x", good}, {"x", good}}); }, {"x is given twice"});
  check_error([&] { f.run({gc::Tensor()}); }, {"x is missing"});
  check_error([&] { f.run({ints({1, 2})}); }, {"input x must be f32[2]", "got i64[2]"});
  check_error([&] { f.run({gc::ones({2, 1})}); }, {"input x must be f32[2]", "got f32[2,1]"});
  check_error([&] { f.run({gc::ones({3})}); }, {"input x must be f32[2]", "got f32[3]"});
  check_error([&] { f.set_state("w", gc::ones({3})); }, {"w must be f32[2]", "got f32[3]"});
  check_error([&] { f.set_state("x", good); }, {"x is not a parameter"});
  check_error([&] { f.run({good})["yy"]; }, {"no result named yy; did you mean y?"});

  gc::Tape tape = f.forward({good}).tape;
  check_error([&] { tape.backward({gc::ones({3})}); }, {"seed of y must be f32[2]", "got f32[3]"});
  check_error([&] { tape.backward({good, good}); }, {"1 seed [y]", "got 2"});
  CHECK(Numbers(tape.backward()["w"]) == Numbers{1, 2});

  gc::Program lacking;
  lacking.output("y", -lacking.parameter("w", gc::f32, {2}));
  gc::Function g(lacking);
  check_error([&] { g.run(); }, {"parameter w must be f32[2]", "no tensor"});
  g.set_state("w", good);
  CHECK(Numbers(g.run()[0]) == Numbers{-1, -2});
}

TEST_CASE("a symbolic dim has one size in a call, within its bounds, and backward shares both") {
  gc::Program program;
  const gc::Value a = program.input("a", gc::f32, {"n"});
  const gc::Value b = program.input("b", gc::f32, {2 * gc::Dim("n")});
  program.bound("n", 2, 4);
  program.output("y", a * a + gc::sum(gc::reshape(b, {2, "n"}), {0}));
  const gc::Function f(program);
  check_error([&] { f.run({gc::ones({1}), gc::ones({2})}); },
              {"input a must be f32[n]", "f32[1]", "n must be from 2 to 4"});
  check_error([&] { f.forward({gc::ones({5}), gc::ones({10})}); }, {"from 2 to 4"});
  check_error([&] { f.run({gc::ones({3}), gc::ones({4})}); },
              {"input b must be f32[2*n]", "2*n is 6"});
  gc::Tape tape = f.forward({gc::ones({4}), gc::ones({8})}).tape;
  check_error([&] { tape.backward({gc::ones({2})}); }, {"seed of y must be f32[4]"});
  CHECK(tape.backward()["b"].sizes() == gc::Sizes{8});

  const gc::Program backward = gc::split(gc::append_backward(program)).backward;
  CHECK(names_of(backward.inputs())[0] == "a");
  const Tensors too_large(backward.inputs().size(), gc::ones({5}));
  check_error([&] { gc::Function(backward).run(too_large); }, {"n must be from 2 to 4"});
  check_error([&] { program.bound("m", 1, 2); }, {"no input has the dim m"});
}

TEST_CASE("an unknown dim may turn out to broadcast") {
  for (const gc::Dim& dim : {gc::Dim::unknown(), gc::Dim("n")}) {
    gc::Program program;
    const gc::Value x = program.input("x", gc::f32, {dim, 2});
    program.output("loss", gc::sum(x + program.input("y", gc::f32, {3, 2})));
    const gc::Function f(program);
    const auto dx = [&](std::int64_t rows) {
      return f.forward({gc::ones({rows, 2}), gc::ones({3, 2})}).tape.backward()["x"];
    };
    CHECK(same_bits(dx(1), gc::full({1, 2}, 3)));
    CHECK(same_bits(dx(3), gc::ones({3, 2})));
    check_error([&] { dx(2); }, {"add at call_boundary_test.cpp", "x f32[2,2]", "y f32[3,2]"});
  }
}

TEST_CASE("train and eval programs are built lazily and apart, and eval saves nothing") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {64});
  program.output("y", gc::sum(gc::tanh(gc::tanh(gc::by_mode(x * 2, x * 0)))));
  Names built;
  const auto note = [&](const char* name) {
    return [&built, name](gc::Program&) { built.emplace_back(name); };
  };
  const gc::Function f(
      program, {.hooks = {.after_autodiff = {note("train")}, .after_eval = {note("eval")}}});
  const Tensors ones{gc::ones({64})};
  CHECK(built.empty());
  CHECK(f.eval(ones)[0].item() == 0);
  CHECK(built == Names{"eval"});
  CHECK(f.statistics().scopes_leased == 0);
  CHECK(f.forward(ones).outputs[0].item() > 1);
  f.eval(ones);
  CHECK(built == Names{"eval", "train"});
  CHECK_FALSE(contains(to_string(f.plan(gc::CallKind::eval, ones)), "backward"));
  CHECK(contains(to_string(f.plan(gc::CallKind::forward, ones)), "backward"));
  CHECK(f.plan(gc::CallKind::eval, ones).arena_bytes() <
        f.plan(gc::CallKind::forward, ones).arena_bytes());
}

TEST_CASE("a symbol that no input has as a whole dim cannot be checked, and is refused") {
  gc::Program program;
  program.output("y", -program.input("x", gc::f32, {2 * gc::Dim("n")}));
  check_error([&] { gc::Function(program).run({gc::ones({3})}); },
              {"input x must be f32[2*n]", "dim of its own"});
}
