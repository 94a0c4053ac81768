#include <cmath>
#include <limits>

#include "support/op_cases.hpp"
#include "support/random_programs.hpp"
#include "support/support.hpp"

namespace {

/// Saving what was loaded gives the same bytes, and it prints the same.
gc::Program round_trip(const gc::Program& program) {
  const TemporaryFolder folder;
  gc::save(program, folder / "a.json");
  gc::Program loaded = gc::load(folder / "a.json");
  gc::save(loaded, folder / "b.json");
  CHECK(to_string(loaded) == to_string(program));
  CHECK(folder.read("a.json") == folder.read("b.json"));
  CHECK((folder.read("a.safetensors") == folder.read("b.safetensors")));
  return loaded;
}

constexpr std::string_view sample = R"({
  "format": "gradcut.program", "version": 1,
  "inputs": [{"name": "x", "dtype": "f32", "shape": ["n", 2]}],
  "ops": [
    {"op": "add", "inputs": ["h", "x"], "outputs": [{"name": "y", "dtype": "f32", "shape": ["n", 2]}]},
    {"op": "relu", "inputs": ["x"], "outputs": [{"name": "h", "dtype": "f32", "shape": ["n", 2]}]}
  ],
  "outputs": [{"name": "y"}]
})";

void check_refused(const std::string& from, const std::string& to, Names fragments) {
  std::string text(sample);
  REQUIRE(contains(text, from));
  text.replace(text.find(from), from.size(), to);
  const TemporaryFolder folder;
  fragments.push_back("cannot read " + folder / "model.json");
  check_error([&] { gc::load(folder.write("model.json", text)); }, fragments);
}

}  // namespace

TEST_CASE("every op round-trips exactly, at every stage") {
  for (const op_cases::Case& op_case : op_cases::all()) {
    INFO(op_case.name);
    const op_cases::Inputs inputs =
        op_case.instance({3, 5, 4}, op_case.dtypes[0], op_cases::Strides::dense, true);
    round_trip(gc::append_backward(inputs.program));
  }
  for (std::uint64_t seed = 1; seed <= 12; ++seed) {
    const RandomProgram random = random_program(seed);
    const gc::Program loaded = round_trip(random.program);
    CHECK(std::ranges::equal(
        gc::Function(loaded, {.seed = 0}).forward(random.inputs).tape.backward(),
        gc::Function(random.fresh(), {.seed = 0}).forward(random.inputs).tape.backward(),
        same_bits));
    const gc::Split halves = gc::split(gc::append_backward(random.program));
    round_trip(halves.forward);
    round_trip(halves.backward);
    const auto save_last = [](gc::Part, const std::string& pass, const gc::Program& after) {
      if (pass == "in_place") round_trip(after);
    };
    gc::Function(random.program, {.after_pass = save_last})
        .plan(gc::CallKind::forward, random.inputs);
  }
}

TEST_CASE("the interface, odd names and awkward numbers round-trip") {
  gc::Program program;
  using Types = gc::Tree<gc::Type>;
  program.input(
      "nest",
      Types::map({{"list", Types::list({gc::Type{gc::f32, {"größe x"}}, {}, gc::Literal(true)})},
                  {"rate", gc::Literal(-INFINITY)},
                  {"count", gc::Literal(std::int64_t{3})},
                  {"map", gc::Literal("tensor")}}));
  program.bound("größe x", 1, 9);
  program.parameter("not yet", gc::f16, {2});
  program.parameter("constant:0", floats({1, 2, 3, 4}, {2, 2}).transpose());
  program.freeze("constant:0");
  const Tensors constants{floats({-0.0, 0.1, 1e-45, -INFINITY}),
                          floats({NAN}),
                          gc::scalar(0.1),
                          gc::zeros({0, 3}, gc::boolean),
                          ints({std::numeric_limits<std::int64_t>::max() - 1}),
                          gc::Random(0).normal({100}, 1, gc::bf16)};
  for (const gc::Tensor& constant : constants)
    program.output("c" + std::to_string(program.outputs().size()), program.constant(constant));
  program.keep("c0", gc::Keep::save);
  gc::Program loaded = round_trip(program);
  CHECK_FALSE(loaded.state("not yet").defined());
  CHECK(Numbers(loaded.state("constant:0")) == Numbers{1, 3, 2, 4});
  loaded.set_state("not yet", gc::zeros({2}, gc::f16));
  auto [outputs, tape] = gc::Function(loaded).forward({floats({1})});
  CHECK(std::ranges::equal(outputs, constants, same_bits));
  CHECK(std::get<double>(tape.backward().tree()["nest"]["rate"].literal()) == -INFINITY);
}

TEST_CASE("ops may stand in any order, and a byte-order mark is allowed") {
  const TemporaryFolder folder;
  const gc::Program program =
      gc::load(folder.write("model.json", "\xEF\xBB\xBF" + std::string(sample)));
  CHECK(Numbers(gc::Function(program).run({floats({-1, 2}, {1, 2})})[0]) == Numbers{-1, 4});
}

TEST_CASE("a bad program file gives an error that names the cause") {
  check_refused(R"("relu")", R"("rleu")", {"ops[1]", "unknown op rleu"});
  check_refused(R"(["h", "x"])", R"(["h", "xx"])", {"ops[0]", "unknown name xx; did you mean x?"});
  check_refused(R"(["x"])", R"(["y"])", {"cycle: y needs h needs y"});
  check_refused(R"(["x"])", R"(["h"])", {"cycle: h needs h"});
  check_refused(R"("h", "dtype": "f32", "shape": ["n", 2])",
                R"("h", "dtype": "f32", "shape": ["n", 3])",
                {"h is declared as f32[n,3]", "f32[n,2]"});
  check_refused(R"("h", "dtype": "f32", "shape": ["n", 2])",
                R"("h", "dtype": "f32", "shape": ["N", 2])",
                {"h has the dim N, which no input has"});
  check_refused(R"("name": "h")", R"("name": "x")", {"x is defined twice"});
  check_refused(R"("version": 1)", R"("version": 2)", {"format version 2", "reads version 1"});
  check_refused("gradcut.program", "other", {"not a gradcut program"});
  check_refused(R"("f32")", R"("float")", {"inputs[0]", "unknown dtype float"});
  check_refused(R"(["n", 2])", R"(["n", 2.5])", {"a dim must be a 64-bit integer, not 2.5"});
  check_refused(R"(["n", 2])", R"(["n", -2])", {"negative dim"});
  check_refused(R"("op": "add")", R"("op": "add", "atributes": {})",
                {"unknown field atributes; did you mean attributes?"});
  check_refused(R"("op": "add")", R"("op": "add", "op": "sub")", {"key op stands twice"});
  check_refused(R"("op": "add")", R"("op": "add",,)", {"malformed", "line 5"});
  check_refused(R"("name": "x")", R"("name": "x", "role": "parameter")",
                {"model.safetensors", "No such file"});
  check_refused(R"([{"name": "y"}])", std::string(100000, '['), {"nested more than"});
  const TemporaryFolder folder;
  check_error([&] { gc::load(folder / "absent.json"); }, {"absent.json", "No such file"});
  check_error([&] { gc::load(folder / "."); }, {"not a regular file"});
  check_error([&] { gc::load(folder.write("wide.json", std::string("\xFF\xFE{\0}\0", 6))); },
              {"UTF-16"});
  for (std::size_t length = 1; length < sample.size(); length += 7) {
    check_error([&] { gc::load(folder.write("cut.json", sample.substr(0, length))); },
                {"truncated"});
  }
}

TEST_CASE("damage to any byte of a program file gives an error or a program that can be planned") {
  const TemporaryFolder folder;
  const RandomProgram random = random_program(7);
  gc::save(random.program, folder / "model.json");
  const std::string text = folder.read("model.json");
  gc::Random dice(0);
  int refused = 0;
  for (int trial = 0; trial < 600; ++trial) {
    std::string damaged = text;
    const auto at = static_cast<std::size_t>(dice.integers({}, 0, std::ssize(text)).item());
    damaged[damaged.find_first_of("0123456789", at) < text.size() && trial % 2 == 0
                ? damaged.find_first_of("0123456789", at)
                : at] = "019-\"x"[trial / 2 % 6];
    try {
      gc::Function(gc::load(folder.write("model.json", damaged)))
          .forward(random.inputs)
          .tape.backward();
    } catch (const gc::Error&) {
      ++refused;
    }
  }
  CHECK(refused > 300);
}

TEST_CASE("a save that fails leaves the old files whole, and nothing else") {
  const TemporaryFolder folder;
  gc::Program program;
  program.output("y", -program.parameter("w", floats({1})));
  gc::save(program, folder / "model.json");
  const std::string before = folder.read("model.json") + folder.read("model.safetensors");
  program.parameter("not UTF-8: \xFF", floats({2}));
  check_error([&] { gc::save(program, folder / "model.json"); }, {"not UTF-8"});
  check_error([&] { gc::save(gc::Program(), folder / "absent/model.json"); },
              {"cannot write", "No such file"});
  CHECK((folder.read("model.json") + folder.read("model.safetensors") == before));
  CHECK(folder.files() == Names{"model.json", "model.safetensors"});
  gc::save_safetensors({{"w", floats({1, 2})}}, folder / "model.safetensors");
  check_error([&] { gc::load(folder / "model.json"); }, {"w must be f32[1], but got f32[2]"});
}

TEST_CASE("a role that its part cannot have is refused") {
  check_refused(R"("name": "x")", R"("name": "x", "role": "seed", "of": "y")",
                {"x has the role seed", "plain program"});
  check_refused(R"([{"name": "y"}])", R"([{"name": "y", "role": "saved"}])",
                {"y has the role saved"});
  check_refused(R"([{"name": "y"}])", R"([{"name": "y", "role": "gradient", "of": "z"}])",
                {"y has the role gradient"});
}

TEST_CASE("a block that claims more elements than its operand has is refused at the call") {
  const TemporaryFolder folder;
  const gc::Program program = gc::load(folder.write("model.json", R"({
    "format": "gradcut.program", "version": 1,
    "inputs": [{"name": "x", "dtype": "f32", "shape": [2]}],
    "ops": [{"op": "fused", "inputs": ["x"], "outputs": [{"name": "y", "dtype": "f32", "shape": [1000000]}],
             "attributes": {"body": {"block": {
               "inputs": [{"name": "a", "dtype": "f32", "shape": ["?"]}],
               "ops": [{"op": "neg", "inputs": ["a"], "outputs": [{"name": "b", "dtype": "f32", "shape": [1000000]}]}],
               "outputs": [{"name": "b"}]}}}}],
    "outputs": [{"name": "y"}]})"));
  check_error([&] { gc::Function(program).run({floats({1, 2})}); },
              {"fused", "f32[1000000]", "f32[2]"});
}

TEST_CASE("metadata of any bytes is saved with a program") {
  const TemporaryFolder folder;
  gc::Program program;
  program.output("y", -program.input("x", gc::f32, {1}));
  gc::save(program, folder / "model.json");
  CHECK_FALSE(contains(folder.read("model.json"), "metadata"));
  program.set_metadata("licence", "CC0\n\"libre\" \xC3\xA9");
  program.set_metadata("classes", std::string("caf\xE9\0", 5));
  program.set_metadata("\xFF", "a key that is not UTF-8");
  program.set_metadata("\\xff", "a key that looks the same");
  gc::save(program, folder / "model.json");
  CHECK(contains(folder.read("model.json"), R"("licence":"CC0\n)"));
  CHECK(gc::load(folder / "model.json").metadata() == program.metadata());
  for (const std::string digits : {"f", "0x", "-1"}) {
    check_refused(
        R"("version": 1)",
        R"("version": 1, "metadata": {"a": {"key_hex": "61", "text_hex": ")" + digits + "\"}}",
        {"text_hex", "hexadecimal"});
  }
  check_refused(R"("version": 1)", R"("version": 1, "metadata": {"a": 1})",
                {"metadata a", "a string"});
}

TEST_CASE("a program whose weights are all constants, even in a block, can replace itself") {
  const TemporaryFolder folder;
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {20});
  const gc::Value go = program.input("go", gc::boolean, {});
  program.output("y",
                 gc::cond(
                     go, [&] { return x * program.constant(gc::Random(0).uniform({20}, 0, 1)); },
                     [&] { return -x; }));
  for (int i = 0; i < 2; ++i) gc::save(program, folder / "model.json");
  CHECK(folder.files() == Names{"model.json", "model.safetensors"});
}
