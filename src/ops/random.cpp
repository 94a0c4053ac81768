// Random numbers. They depend on the call's key, the op's stream and the element's position alone.
#include "ops/random.hpp"
#include <cstring>
#include <numbers>
#include "base/philox.hpp"
#include "gradcut/functional.hpp"
#include "ops/call_site.hpp"
#include "ops/define.hpp"

namespace gradcut {
namespace ops {
namespace {

void check_key_and_stream(const OpSignature& in) {
  if (in[0] != Type{u64, {2}}) fail("the key {} must be u64[2]", in.describe(0));
  const auto stream = attr::get<attr::Stream>(in.attributes()).stream;
  if (stream < 0 || (stream >> (64 - position_bits)) != 0) fail("there is no stream {}", stream);
}

Types uniform_type(const OpSignature& in) {
  check_key_and_stream(in);
  return {{f32, checked_shape(in)}};
}

/// The `block`-th 128 bits of the op's stream.
PhiloxWords draw(const KernelCall& call, std::uint64_t block) {
  const auto* key = static_cast<const std::uint64_t*>(call.inputs[0].data);
  return philox(key[0], first_counter(call.attributes) | block, key[call.inputs[0].strides[0]]);
}

void uniform_kernel(KernelCall& call) {
  const std::span<float> out = call.outputs[0].as<float>();
  for (std::size_t first = 0; first < out.size(); first += 4) {
    const PhiloxWords words = draw(call, first / 4);
    for (std::size_t i = 0; i < 4 && first + i < out.size(); ++i)
      out[first + i] = static_cast<float>(words[i] >> 8) * 0x1p-24F;
  }
}

void next_key_kernel(KernelCall& call) {
  const PhiloxWords words = draw(call, 0);
  std::memcpy(call.outputs[0].data, words.data(), sizeof(words));
}

}  // namespace

void define_random(OpList& ops) {
  ops.add(op::random_key,
          {.summary = "The Function's seed and the number of this call.",
           .min_operands = 0,
           .type = [](const OpSignature& /*in*/) -> Types { return {{u64, {2}}}; },
           .stops_gradient = true},
          {.kind = OpKind::given});
  ops.add(op::next_key, {.summary = "Another random key, for the next iteration of a loop.",
                         .type =
                             [](const OpSignature& in) {
                               check_key_and_stream(in);
                               return same_as_first(in);
                             },
                         .kernel = next_key_kernel,
                         .stops_gradient = true});
  ops.add_shaped(op::uniform, op::uniform_like,
                 {.summary = "float32 numbers in [0, 1) from Philox, given a key.",
                  .type = uniform_type,
                  .kernel = uniform_kernel,
                  .stops_gradient = true,
                  .cost =
                      [](const OpSignature& in) {
                        const bool is_twin = in.size() > 1;
                        return 40 * ir::estimated_count(is_twin ? in[1].shape : checked_shape(in));
                      }},
                 {}, [](const OpSignature& /*in*/) { return f32; });
}

}  // namespace ops

Value uniform_like(const Operand& x) {
  const ops::CallSite site("uniform_like", x);
  return site.emit_like(op::uniform_like, {site.emit(op::random_key, {})}, site.value(x),
                        {.stream = site.graph().counters.random_streams++});
}

Value normal_like(const Operand& x) {
  const ops::CallSite site("normal_like", x);
  const Value radius = sqrt(-2 * log1p(-uniform_like(x)));  // the Box-Muller transform
  return radius * cos(2 * std::numbers::pi * uniform_like(x));
}

Value uniform(const Shape& shape, std::source_location where) {
  const ops::CallSite site("uniform", where);
  return uniform_like(filled(shape, 0));
}

Value normal(const Shape& shape, std::source_location where) {
  const ops::CallSite site("normal", where);
  return normal_like(filled(shape, 0));
}

Value bernoulli(const Operand& probability) {
  const ops::CallSite site("bernoulli", probability);
  const Value value = site.real(probability);
  return uniform_like(value) < value;
}

Value dropout(const Operand& x, double probability) {
  const ops::CallSite site("dropout", x);
  if (!(probability >= 0 && probability <= 1)) {
    site.refuse("the probability must be from 0 to 1, not {}", probability);
  }
  Value value = site.real(x);
  if (probability == 0) return value;
  const double scale = probability == 1 ? 0 : 1 / (1 - probability);
  return by_mode(where(uniform_like(value) >= probability, value * scale, 0), value);
}

}  // namespace gradcut
