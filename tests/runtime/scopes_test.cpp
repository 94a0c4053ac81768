#include <optional>

#include "support/support.hpp"

namespace {

/// y = w * x, for x of any length.
gc::Program scaling_program() {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"n"});
  program.output("y", program.parameter("w", floats({3})) * x);
  return program;
}

/// Its backward needs values in the arena.
gc::Program curved() {
  gc::Program program;
  program.output("y", gc::sum(gc::exp(gc::sin(gc::exp(program.input("x", gc::f32, {"n"}))))));
  return program;
}

}  // namespace

TEST_CASE("a plan's key is the whole signature") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"a", "b"});
  program.output("y", gc::sum(gc::by_mode(x, -x), {0}));
  const gc::Function f(program);
  for (int round = 0; round < 2; ++round) {
    CHECK(Numbers(f.run({gc::ones({2, 3})})[0]) == Numbers{2, 2, 2});
    CHECK(Numbers(f.run({gc::ones({3, 2})})[0]) == Numbers{3, 3});
    CHECK(Numbers(f.eval({gc::ones({3, 2})})[0]) == Numbers{-3, -3});
    CHECK(Numbers(f.forward({gc::ones({3, 2})}).outputs[0]) == Numbers{3, 3});
    check_error([&] { f.run({gc::ones({3, 2}, gc::i32)}); }, {"got i32[3,2]"});
    check_error([&] { f.run({gc::ones({3, 2, 1})}); }, {"got f32[3,2,1]"});
  }
  CHECK(f.statistics().plans == 4);
  CHECK(f.statistics().misses == 4);
  CHECK(f.statistics().hits == 4);
}

TEST_CASE("the cache is bounded, and evicting a plan never harms a live tape") {
  const gc::Function f(curved(), {.max_plans = 2});
  const gc::Tensor expected = f.forward({floats({0.5})}).tape.backward()[0];
  gc::Tape tape = f.forward({floats({0.5})}).tape;
  for (std::int64_t n = 2; n <= 6; ++n) f.forward({gc::ones({n})});
  CHECK(f.statistics().plans == 2);
  CHECK(f.statistics().evictions == 4);
  CHECK(same_bits(tape.backward()[0], expected));
  CHECK(f.statistics().scopes_idle == 2);
  CHECK(f.statistics().scopes_leased == 0);
}

TEST_CASE("a loop uses one scope, and N waiting forwards hold N scopes and one plan") {
  const gc::Function f(curved());
  const Tensors x{gc::ones({4})};
  for (int i = 0; i < 10; ++i) f.forward(x).tape.backward();
  CHECK(f.statistics().scopes_created == 1);
  std::vector<gc::Tape> tapes(5);
  for (gc::Tape& tape : tapes) tape = f.forward(x).tape;
  CHECK(f.statistics().scopes_leased == 5);
  CHECK(f.statistics().scopes_created == 5);
  CHECK(f.statistics().plans == 1);
  tapes[2].backward();
  CHECK(f.statistics().scopes_leased == 4);
}

TEST_CASE("two tapes give their own gradients, whichever backward runs first") {
  const gc::Function f(scaling_program());
  for (const bool in_order : {true, false}) {
    gc::Tape first = f.forward({floats({1})}).tape;
    gc::Tape second = f.forward({floats({2})}).tape;
    const auto dw = [](gc::Tape& tape, float seed) {
      return tape.backward({floats({seed})})["w"].item();
    };
    double total = in_order ? dw(first, 1) : dw(second, 2);
    total += in_order ? dw(second, 2) : dw(first, 1);
    CHECK(total == 5);
  }
}

TEST_CASE("dropped tapes, eval calls and calls that throw return their scope at once") {
  const gc::Function f(curved());
  const Tensors x{gc::ones({100})};
  f.forward(x);
  const std::size_t bytes = f.statistics().scope_bytes;
  for (int i = 0; i < 10000; ++i) f.forward(x);
  CHECK(f.statistics().scopes_created == 1);
  CHECK(f.statistics().scope_bytes == bytes);
  const gc::Results kept = f.eval(x);
  CHECK(f.statistics().scopes_leased == 0);

  const gc::Function g(program_of({floats({1, 2}), ints({0})},
                                  [](const Values& v) { return gc::gather(v[0], v[1]); }));
  check_error([&] { g.forward({floats({1, 2}), ints({2})}); }, {"index 2"});
  CHECK(g.statistics().scopes_leased == 0);
  CHECK(g.forward({floats({1, 2}), ints({1})}).outputs[0].item() == 2);
  CHECK(g.statistics().scopes_created == 1);
}

TEST_CASE("a tape may outlive its Function") {
  std::optional<gc::Function> f(scaling_program());
  gc::Tape tape = f->forward({floats({1, 2})}).tape;
  f.reset();
  const gc::Results gradients = tape.backward();
  CHECK(Numbers(gradients["x"]) == Numbers{3, 3});
  CHECK(gradients["w"].item() == 3);
}

TEST_CASE("returned tensors are never overwritten") {
  const gc::Function f(scaling_program());
  Tensors gradients;
  std::vector<gc::Results> outputs;
  for (int x = 1; x <= 10; ++x) {
    auto [results, tape] = f.forward({gc::full({1}, x)});
    outputs.push_back(results);
    gradients.push_back(tape.backward()["w"].reshape({}));  // a view keeps it too
  }
  for (int x = 1; x <= 10; ++x) {
    CHECK(outputs[x - 1][0].item() == 3 * x);
    CHECK(gradients[x - 1].item() == x);
  }
  CHECK(gradients[0].item() + gradients[1].item() == 3);
}

TEST_CASE("backward can be repeated on request, and only then") {
  const gc::Function f(scaling_program());
  for (int call = 0; call < 3; ++call) {
    gc::Tape tape = f.forward({floats({1, 2})}).tape;
    CHECK(tape.backward({floats({1, 1})}, gc::Retain::yes)["w"].item() == 3);
    CHECK(tape.backward({floats({0.5, 0.5})})["w"].item() == 1.5);
    CHECK_FALSE(tape.is_live());
    check_error([&] { tape.backward(); }, {"used up", "Retain::yes"});
  }
  gc::Tape tape =
      gc::Function(curved(), {.passes = gc::Passes::none()}).forward({floats({0.1, 0.2})}).tape;
  const gc::Tensor first = tape.backward(gc::Arguments::ones(), gc::Retain::yes)[0];
  CHECK(same_bits(tape.backward(gc::Arguments::ones(), gc::Retain::yes)[0], first));
  CHECK(same_bits(tape.backward()[0], first));
}

TEST_CASE("a saved tensor that is overwritten never gives a gradient from the new values") {
  gc::Function f(scaling_program());
  gc::Tensor x = floats({1, 2});
  gc::Tape tape;
  SUBCASE("an input, written directly, through a view, or by copy_from") {
    const std::vector<std::function<void()>> writes{[&] { x.write<float>()[0] = 9; },
                                                    [&] { x.slice(0, 1, 2).write<float>()[0] = 9; },
                                                    [&] { x.copy_from(floats({9, 9})); }};
    for (const auto& write : writes) {
      tape = f.forward({x}).tape;
      write();
      check_error([&] { tape.backward(); }, {"x f32[2] was written after the forward call"});
    }
  }
  SUBCASE("a parameter, updated by another Function") {
    gc::Updater updater(f, gc::SGD{});
    tape = f.forward({x}).tape;
    updater.step(f.forward({x}).tape.backward());
    check_error([&] { tape.backward(); }, {"w f32[1] was written"});
  }
  SUBCASE("a parameter that is bound anew leaves the tape with the old one") {
    tape = f.forward({x}).tape;
    f.set_state("w", floats({100}));
    CHECK(Numbers(tape.backward()["x"]) == Numbers{3, 3});
  }
  SUBCASE("an output that backward reads") {
    gc::Forward call =
        gc::Function(program_of({x}, [](const Values& v) { return gc::exp(v[0]); })).forward({x});
    x.write<float>()[0] = 9;  // not saved, so free to change
    call.tape.backward(gc::Arguments::ones(), gc::Retain::yes);
    call.outputs[0].write<float>()[0] = 9;
    check_error([&] { call.tape.backward(); }, {"y f32[2] was written"});
  }
  SUBCASE("borrowed memory, and a tensor with an open Writer, are copied") {
    std::array<float, 2> memory{1, 2};
    tape = f.forward({gc::Tensor::borrow(memory.data(), gc::f32, {2})}).tape;
    memory = {9, 9};
    CHECK(tape.backward()["w"].item() == 3);
    const gc::Writer<float> writer = x.write<float>();
    tape = f.forward({x}).tape;
    writer[0] = 9;
    CHECK(tape.backward()["w"].item() == 3);
  }
}

TEST_CASE(
    "one buffer as updated state and as another argument gives the right result, or an error") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {2});
  const gc::Value state = program.buffer("state", floats({1, 2}));
  const gc::Value next = state * 10;
  program.update(state, next);
  program.output("y", gc::sum(next) + x);
  const gc::Value other = program.buffer("other", floats({0, 0}));
  program.output("z", -other);
  gc::Function f(program);
  CHECK(Numbers(f.run({f.state("state")})["y"]) == Numbers{31, 32});
  CHECK(Numbers(f.state("state")) == Numbers{10, 20});
  f.set_state("other", f.state("state"));
  check_error([&] { f.run({floats({0, 0})}); }, {"state and other share memory"});
  CHECK(Numbers(f.state("state")) == Numbers{10, 20});
}

TEST_CASE("updates read the old values, and a call that fails makes none") {
  gc::Program program;
  const gc::Value a = program.buffer("a", floats({1, 2}));
  const gc::Value b = program.buffer("b", floats({3, 4}));
  const gc::Value c = program.buffer("c", floats({0, 0}));
  program.update(a, gc::slice(b, 0, -1, -gc::to_end, -1));
  program.update(b, a);
  program.update(c, c + 1);
  program.output("y", gc::gather(a, program.input("i", gc::i64, {1})));
  const gc::Function f(program);
  CHECK(f.run({ints({0})})[0].item() == 1);
  check_error([&] { f.run({ints({5})}); }, {"index 5"});
  f.eval({ints({0})});
  CHECK(Numbers(f.state("a")) == Numbers{4, 3});
  CHECK(Numbers(f.state("b")) == Numbers{1, 2});
  CHECK(Numbers(f.state("c")) == Numbers{1, 1});
}

TEST_CASE(
    "batch sizes 1 to 64, cycled twice, are right, bounded in memory and never planned again") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 100});
  program.output("y", gc::sum(gc::matmul(x, program.parameter("w", gc::ones({100, 100})))));
  constexpr std::size_t limit = 1 << 20;
  const gc::Function f(program, {.max_idle_bytes = limit});
  for (int step = 0; step < 128; ++step) {
    const std::int64_t batch = step % 64 + 1;
    auto [outputs, tape] = f.forward({gc::ones({batch, 100})});
    CHECK(outputs[0].item() == static_cast<double>(batch) * 10000);
    CHECK(same_bits(tape.backward()["w"], gc::full({100, 100}, static_cast<double>(batch))));
    CHECK(f.statistics().scope_bytes < 2 * limit);
  }
  CHECK(f.statistics().misses == 64);
  CHECK(f.statistics().hits == 64);
  CHECK(f.statistics().scopes_idle < 64);
}

TEST_CASE("an arena that the machine cannot give is an error, and the Function stays usable") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"n"});
  program.output("y", gc::sum(gc::exp(gc::reshape(x, {-1, 1, 1}) + gc::reshape(x, {-1, 1}) + x)));
  const gc::Function f(program);
  check_error([&] { f.run({gc::zeros({200000})}); }, {"out of memory", "bytes"});
  CHECK(f.run({gc::zeros({2})})[0].item() == 8);
}

TEST_CASE("state may be slices of one tensor, of which the call updates some") {
  const gc::Tensor flat = floats({3, 0, 5});
  gc::Program program;
  const gc::Value count = program.buffer("count", flat.slice(0, 1, 2));
  program.update(count, count + 1);
  program.output("y",
                 program.parameter("w", flat.slice(0, 0, 1)) * program.input("x", gc::f32, {1}));
  const gc::Results gradients =
      gc::Function(program).forward({flat.slice(0, 2, 3)}).tape.backward();
  CHECK(gradients["x"].item() == 3);
  CHECK(gradients["w"].item() == 5);
  CHECK(Numbers(flat) == Numbers{3, 1, 5});
}
