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

void add_elementwise(OpList& ops, const ir::BuiltinOp<>& op, Elementwise def, Accepts accepts,
                     ScalarFunction function) {
  const auto type = [accepts, gives_boolean = def.gives_boolean](const OpSignature& in) -> Types {
    require_same_dtype(in, 0, in.size() - 1);
    require_dtype(in, 0, accepts);
    return {{gives_boolean ? boolean : in[0].dtype, broadcast_operands(in)}};
  };
  const auto kernel = [function](KernelCall& call) {
    function.for_dtype(call.inputs[0].dtype, [&](auto chosen) { map_elements(call, chosen); });
  };
  const auto cost = [flops = def.flops](const OpSignature& in) {
    return flops * ir::estimated_count(broadcast_operands(in));
  };
  const bool stops_gradient = !def.gradient;
  ops.add(op,
          {.summary = std::move(def.summary),
           .min_operands = def.operands,
           .type = type,
           .kernel = kernel,
           .gradient = std::move(def.gradient),
           .stops_gradient = stops_gradient,
           .cost = cost},
          {.kind = OpKind::elementwise,
           .decompose = std::move(def.decompose),
           .can_fail = def.can_fail,
           .scalar = function.real,
           .c_function = def.c_function,
           .onnx_operator = def.onnx_operator});
}

}  // namespace gradcut::ops
