// Elementwise ops that move numbers without arithmetic: where, cast and copy.
#include <cstring>

#include "base/elements.hpp"
#include "base/layout.hpp"
#include "ops/call_site.hpp"
#include "ops/define.hpp"

namespace gradcut {
namespace ops {
namespace {

Types where_type(const OpSignature& in) {
  if (in[0].dtype != boolean) {
    fail("the condition must be boolean, not {}: compare it with something", in.describe(0));
  }
  require_same_dtype(in, 1, 2);
  return {{in[1].dtype, broadcast_operands(in)}};
}

void where_kernel(KernelCall& call) {
  const View& out = call.outputs[0];
  std::array<Sizes, 4> strides{{{}, {}, {}, out.strides}};
  for (std::size_t i = 0; i < 3; ++i) {
    strides[i] = broadcast_strides(call.inputs[i].sizes, call.inputs[i].strides, out.sizes);
  }
  for_each_position(out.sizes, strides, [&](const auto& at) {
    const std::size_t chosen = load<std::int64_t>(call.inputs[0], at[0]) != 0 ? 1 : 2;
    std::memmove(address(out, at[3]), address(call.inputs[chosen], at[chosen]),
                 element_bytes(out.dtype));
  });
}

Values where_gradient(const GradientCall& call) {
  const Value& condition = call.inputs[0];
  return {{},
          call.wanted[1] ? where(condition, call.seeds[0], 0) : Value(),
          call.wanted[2] ? where(condition, 0, call.seeds[0]) : Value()};
}

void copy_kernel(KernelCall& call) {
  if (call.inputs[0] != call.outputs[0]) copy_elements(call.inputs[0], call.outputs[0]);
}

}  // namespace

void define_selection(OpList& ops) {
  ops.add(op::where,
          {.summary = "The second operand where the first is true, and elsewhere the third.",
           .min_operands = 3,
           .type = where_type,
           .kernel = where_kernel,
           .gradient = where_gradient},
          {.kind = OpKind::elementwise});
  ops.add(op::cast,
          {.summary = "Converts to another dtype.",
           .type = [](const OpSignature& in) -> Types {
             return {{attr::get<attr::Cast>(in.attributes()).to, in[0].shape}};
           },
           .kernel = copy_kernel,
           .gradient = [](const GradientCall& call) -> Values {
             return {cast(call.seeds[0], call.inputs[0].dtype())};
           }},
          {.kind = OpKind::elementwise});
  ops.add(op::bit_cast, {.summary = "The same bits as another dtype of the same width.",
                         .type = [](const OpSignature& in) -> Types {
                           const auto to = attr::get<attr::Cast>(in.attributes()).to;
                           if (element_bits(to) != element_bits(in[0].dtype))
                             fail("{} and {} differ in width", in.describe(0), to_string(to));
                           return {{to, in[0].shape}};
                         },
                         .kernel =
                             [](KernelCall& call) {
                               View from = call.inputs[0];
                               from.dtype =
                                   call.outputs[0].dtype == boolean ? u8 : call.outputs[0].dtype;
                               copy_elements(from, call.outputs[0]);
                             },
                         .stops_gradient = true});
  ops.add(op::copy,
          {.summary = "The same elements, contiguous in memory of their own.",
           .type = same_as_first,
           .kernel = copy_kernel,
           .gradient = pass_seed},
          {.kind = OpKind::elementwise});
}

}  // namespace ops

Value where(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  const ops::CallSite site("where", {&condition, &if_true, &if_false});
  const DType dtype = site.common_dtype(if_true, if_false);
  return site.emit(
      op::where, {site.value(condition), site.value(if_true, dtype), site.value(if_false, dtype)});
}

Value bit_cast(const Operand& x, DType dtype) {
  const ops::CallSite site("bit_cast", x);
  return site.emit(op::bit_cast, {site.value(x)}, {.to = dtype});
}

Value clamp(const Operand& x, const Operand& low, const Operand& high) {
  const ops::CallSite site("clamp", {&x, &low, &high});
  const Value value = site.value(x);
  const Value raised = where(value < low, low, value);
  return where(raised > high, high, raised);
}

Value cast(const Operand& x, DType dtype) { return ops::CallSite("cast", x).cast(x, dtype); }

}  // namespace gradcut
