#include "ops/elementwise.hpp"

namespace gradcut::ops {
namespace {

template <class Wide>
void map_elements(const KernelCall& call, Wide (*function)(Wide, Wide)) {
  const View& a = call.inputs.front();
  const View& b = call.inputs.back();
  const View& out = call.outputs[0];
  const std::array strides{out.strides, broadcast_strides(a.sizes, a.strides, out.sizes),
                           broadcast_strides(b.sizes, b.strides, out.sizes)};
  for_each_position(out.sizes, strides, [&](const auto& at) {
    store(out, at[0], function(load<Wide>(a, at[1]), load<Wide>(b, at[2])));
  });
}

}  // namespace

void add_elementwise(OpList& ops, Elementwise op, Accepts accepts, ScalarFunction function) {
  const auto type = [accepts, gives_boolean = op.gives_boolean](const OpSignature& in) -> Types {
    require_same_dtype(in, 0, in.size() - 1);
    require_dtype(in, 0, accepts);
    return {{gives_boolean ? boolean : in[0].dtype, broadcast_operands(in)}};
  };
  const auto kernel = [function](KernelCall& call) {
    function.for_dtype(call.inputs[0].dtype, [&](auto chosen) { map_elements(call, chosen); });
  };
  const auto cost = [flops = op.flops](const OpSignature& in) {
    return flops * ir::estimated_count(broadcast_operands(in));
  };
  const bool stops_gradient = !op.gradient;
  ops.add(
      {.name = std::move(op.name),
       .summary = std::move(op.summary),
       .min_operands = op.operands,
       .type = type,
       .kernel = kernel,
       .gradient = std::move(op.gradient),
       .stops_gradient = stops_gradient,
       .cost = cost},
      {.kind = OpKind::elementwise, .decompose = std::move(op.decompose), .can_fail = op.can_fail});
}

}  // namespace gradcut::ops
