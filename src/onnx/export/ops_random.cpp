// Philox in integer operators, so that an exported model draws the same numbers as the program.

#include "base/philox.hpp"
#include "onnx/export/translate.hpp"
#include "ops/random.hpp"

namespace gradcut::onnx::exporting {
namespace {

/// A Philox block: four words of 32 bits, each held in a uint64.
using Words = std::array<Term, 4>;

Term word(Emitter& out, std::uint64_t bits) { return out.constant(scalar(bits)); }
Term shifted(const Term& x, const char* direction, std::uint64_t by) {
  return x.out->op("BitShift", {x, word(*x.out, by)}, {{"direction", direction}});
}
Term high(const Term& x) { return shifted(x, "RIGHT", 32); }
Term low(const Term& x) { return elementwise("BitwiseAnd", x, word(*x.out, UINT32_MAX)); }
Term mixed(const Term& a, const Term& b, const Term& c) {
  return elementwise("BitwiseXor", elementwise("BitwiseXor", a, b), c);
}

/// The first `blocks` blocks of the op's stream, as vectors.
Words draw(const Step& step, const Dim& blocks) {
  Emitter& out = step.out;
  const Term seed = cut(step[0], 0, 0, 1);
  const Term call = cut(step[0], 0, 1, 2);
  const Term counter =
      as(arange_term(out, blocks), u64) + word(out, ops::first_counter(step.node.attributes));
  Words words{low(counter), high(counter), low(call), high(call)};
  for (std::uint64_t round = 0; round < 10; ++round) {
    const Term first = words[0] * word(out, philox_factors[0]);
    const Term second = words[2] * word(out, philox_factors[1]);
    words = {mixed(high(second), words[1], low(low(seed) + word(out, round * philox_steps[0]))),
             low(second),
             mixed(high(first), words[3], low(high(seed) + word(out, round * philox_steps[1]))),
             low(first)};
  }
  return words;
}

Terms uniform_numbers(const Step& step) {
  const Shape shape = step.target();
  const Dim count = element_count(shape);
  Terms columns;
  for (const Term& column : draw(step, (count + 3) / 4))
    columns.push_back(with_axes("Unsqueeze", column, {1}));
  const Term bits = cut(reshaped(step.out.op("Concat", columns, {{"axis", 1}}), {-1}), 0, 0, count);
  return {reshaped(as(shifted(bits, "RIGHT", 8), f32) * 0x1p-24, shape)};
}

Terms next_key(const Step& step) {
  const Words words = draw(step, 1);
  return {step.out.op(
      "Concat",
      {words[0] + shifted(words[1], "LEFT", 32), words[2] + shifted(words[3], "LEFT", 32)},
      {{"axis", 0}})};
}

}  // namespace

void add_random(Translations& table) {
  table[op::random_key] = {[](const Step& step) -> Terms {
    return {Term{std::string(random_key_name), u64, &step.out}};
  }};
  table[op::uniform] = table[op::uniform_like] = {uniform_numbers};
  table[op::next_key] = {next_key};
}

}  // namespace gradcut::onnx::exporting
