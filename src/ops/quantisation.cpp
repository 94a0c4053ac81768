// Narrowing numbers: casts with options, and quantising with a straight-through gradient.

#include <cstring>
#include "base/dtypes.hpp"
#include "base/float_format.hpp"
#include "ops/elementwise.hpp"
#include "ops/site.hpp"

namespace gradcut {
namespace ops {
namespace {

constexpr std::array<std::string_view, 3> rounding_names{"nearest_even", "toward_zero",
                                                         "away_from_zero"};

Rounding rounding_of(const Attributes& attributes) {
  const auto& name = attributes.get<std::string>("rounding");
  const auto* found = std::ranges::find(rounding_names, name);
  if (found == rounding_names.end())
    fail("the rounding must be one of {}, not {}", join(rounding_names, ", ", printable),
         printable(name));
  return static_cast<Rounding>(found - rounding_names.begin());
}

Types narrow_type(const OpSignature& in) {
  const auto to = in.attributes().get<DType>("to");
  if (!is_half(to) && !is_byte_float(to))
    fail("only floats of 16 bits and fewer have a choice of rounding and saturation, not {}",
         to_string(to));
  rounding_of(in.attributes());
  in.attributes().get<bool>("saturate");
  return {{to, in[0].shape}};
}

void narrow_kernel(KernelCall& call) {
  const View& x = call.inputs[0];
  const View& out = call.outputs[0];
  const Rounding rounding = rounding_of(call.attributes);
  const bool saturate = call.attributes.get<bool>("saturate");
  for_each_position<2>(x.sizes, {x.strides, out.strides}, [&](const auto& at) {
    const std::uint16_t code = encode_float(load<double>(x, at[0]), out.dtype, rounding, saturate);
    std::memcpy(address(out, at[1]), &code, element_bytes(out.dtype));
  });
}

Types quantise_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::floats);
  require_same_dtype(in, 0, 1);
  const auto to = in.attributes().get<DType>("to");
  if (to == boolean || (is_float(to) && !is_byte_float(to)))
    fail("it gives integers or floats of 8 bits and fewer, not {}", to_string(to));
  return {{to, broadcast_operands(in)}};
}

Value unsaturated(const Values& operands, DType to) {
  return (is_float(to) ? operands[0] : round(operands[0])) + operands[1];
}

/// A smooth stand-in for a value that comes from `quantise`; undefined for any other.
Value unrounded(const Site& site, const Value& quantised) {
  const ir::Node* producer = site.graph().producer(site.graph().id(quantised));
  if (producer == nullptr) return {};
  const ir::Node node = *producer;  // a copy, since emitting moves the nodes
  Values operands = site.graph().handles(node.inputs);
  if (node.is("quantise")) {
    const auto [least, most] = range_of(quantised.dtype());
    const Value level = unsaturated(operands, quantised.dtype());
    return where((level >= least) & (level <= most), operands[0] + operands[1], 0);
  }
  const bool is_view = node.op->kind == OpKind::view || node.is("flatten") ||
                       node.is("unflatten") || node.is("squeeze") || node.is("unsqueeze") ||
                       node.is("reshape_like") || node.is("broadcast_like");
  if (!is_view) return {};
  operands[0] = unrounded(site, operands[0]);
  return operands[0].defined() ? site.emit(node.op->name, operands, node.attributes) : Value();
}

/// A C++ number takes the dtype of what it meets.
DType real_dtype(const Operand& operand, DType otherwise) {
  const Value* value = std::get_if<Value>(&operand.content());
  return value != nullptr && is_float(value->dtype()) ? value->dtype() : otherwise;
}

}  // namespace

void define_quantisation(OpList& ops) {
  ops.add({.name = "narrow",
           .summary = "A cast to a narrow float, with a choice of rounding and saturation.",
           .attributes = {"rounding", "saturate", "to"},
           .type = narrow_type,
           .kernel = narrow_kernel,
           .gradient = [](const GradientCall& call) -> Values {
             return {cast(call.seeds[0], call.inputs[0].dtype())};
           },
           .cost = per_element(20)});
  // `dequantise` looks through this op, since integers carry no gradient.
  ops.add({.name = "quantise",
           .summary = "The first operand rounded, plus the second, saturated to a narrow dtype.",
           .min_operands = 2,
           .attributes = {"to"},
           .type = quantise_type,
           .stops_gradient = true,
           .cost = per_element(20)},
          {.decompose = [](const Values& operands, const Attributes& attributes) -> Values {
            const auto to = attributes.get<DType>("to");
            // Adding a zero point of 0 would lose the sign of a zero.
            return {cast(is_float(to) ? operands[0] - (0 - operands[1]) : unsaturated(operands, to),
                         to)};
          }});
}

}  // namespace ops

Value cast(const Operand& x, DType dtype, const CastOptions& options) {
  const ops::Site site("cast", x);
  Value value = site.value(x);
  // In float64, so that the quotient is as good as rounded once.
  if (options.scale != 1) value = cast(value, f64) / options.scale;
  if (options.rounding == Rounding::nearest_even && (options.saturate || !is_byte_float(dtype)))
    return cast(value, dtype);
  const std::string rounding(ops::rounding_names.at(static_cast<std::size_t>(options.rounding)));
  return site.emit("narrow", {value},
                   {{"rounding", rounding}, {"saturate", options.saturate}, {"to", dtype}});
}

Value quantise(const Operand& x, DType dtype, const Operand& scale, const Operand& zero_point) {
  const ops::Site site("quantise", {&x, &scale, &zero_point});
  const Value scaled = site.real(x) / scale;
  const DType wide = ops::accumulator_dtype(scaled.dtype());
  return site.emit({cast(scaled, wide), site.value(zero_point, wide)}, {{"to", dtype}});
}

Value dequantise(const Operand& x, const Operand& scale, const Operand& zero_point) {
  const ops::Site site("dequantise", {&x, &scale, &zero_point});
  const Value quantised = site.value(x);
  const Value smooth = ops::unrounded(site, quantised);
  const DType dtype = ops::real_dtype(scale, smooth.defined() ? smooth.dtype() : f32);
  const DType wide = ops::accumulator_dtype(dtype);
  Value level = cast(quantised, wide);
  if (smooth.defined()) level = straight_through(level, cast(smooth, wide));
  return cast((level - site.value(zero_point, wide)) * site.value(scale, wide),
              is_byte_float(dtype) ? wide : dtype);
}

}  // namespace gradcut
