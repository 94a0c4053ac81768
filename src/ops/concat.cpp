// Ops that put a tensor together from pieces.
#include <algorithm>

#include "base/dtypes.hpp"
#include "base/elements.hpp"
#include "ops/call_site.hpp"
#include "ops/define.hpp"
#include "ops/slicing.hpp"

namespace gradcut {
namespace ops {
namespace {

Types concat_type(const OpSignature& in) {
  const std::size_t axis = checked_axis(in);
  Shape shape = in[0].shape;
  for (std::size_t i = 1; i < in.size(); ++i) {
    require_same_dtype(in, 0, i);
    const Shape& part = in[i].shape;
    bool fits = part.size() == shape.size();
    for (std::size_t d = 0; fits && d < shape.size(); ++d) {
      fits = d == axis || maybe_equal(shape[d], part[d]);
      if (d == axis) {
        shape[d] = shape[d] + part[d];
      } else if (shape[d].is_unknown() || part[d].is_static()) {
        shape[d] = part[d];
      }
    }
    if (!fits) {
      fail("cannot join {} and {} along axis {}: their other dims differ", in.describe(0),
           in.describe(i), axis);
    }
  }
  return {{in[0].dtype, shape}};
}

void concat_kernel(KernelCall& call) {
  const std::size_t axis = axis_of(call.attributes);
  View rest = call.outputs[0];
  if (rest.sizes.count() == 0) return;
  for (const View& part : call.inputs) {
    rest.sizes = part.sizes;
    copy_elements(part, rest);
    rest.data = address(rest, part.sizes[axis] * rest.strides[axis]);
  }
}

Values concat_gradient(const GradientCall& call) {
  const auto axis = attr::get<attr::Axis>(call.attributes).axis;

  Values operands = call.inputs;
  operands.insert(operands.begin(), call.seeds[0]);
  Values gradients(call.inputs.size());
  Dim start = 0;
  for (std::int64_t i = 0; i < std::ssize(gradients); ++i) {
    const Dim stop = start + call.inputs[i].dim(axis);
    if (call.wanted[i]) {
      gradients[i] = start.is_static() && stop.is_static()
                         ? slice(call.seeds[0], axis, start, stop)
                         : emit(op::part_like, operands, {.axis = axis, .index = i});
    }
    start = stop;
  }
  return gradients;
}

Types part_type(const OpSignature& in) {
  checked_axis(in);
  const auto index = attr::get<attr::Part>(in.attributes()).index;
  if (index < 0 || static_cast<std::size_t>(index) + 1 >= in.size()) {
    fail("there is no part {} among {}", index, in.size() - 1);
  }
  return {{in[0].dtype, in[index + 1].shape}};
}

Values decompose_part(const Values& operands, const Attributes& attributes) {
  const auto [axis, index] = attr::get<attr::Part>(attributes);
  Dim start = 0;
  for (std::int64_t i = 0; i < index; ++i) start = start + operands[i + 1].dim(axis);
  return {slice(operands[0], axis, start, start + operands[index + 1].dim(axis))};
}

Values part_gradient(const GradientCall& call) {
  Values parts;
  for (std::size_t i = 1; i < call.inputs.size(); ++i) parts.push_back(zeros_like(call.inputs[i]));
  parts[attr::get<attr::Part>(call.attributes).index] = call.seeds[0];
  return {concat(parts, attr::get<attr::Axis>(call.attributes).axis)};
}

Types slice_update_type(const OpSignature& in) {
  require_same_dtype(in, 0, 1);
  if (const Shape shape = slice_shape(in); !maybe_equal(shape, in[1].shape)) {
    fail("the slice of {} is {}, which {} does not fit", in.describe(0), to_string(shape),
         in.describe(1));
  }
  return {in[0]};
}

void slice_update_kernel(KernelCall& call) {
  const View& out = call.outputs[0];
  if (call.inputs[0] != out) copy_elements(call.inputs[0], out);
  const Layout part = slice_layout({out.sizes, out.strides, 0}, call.attributes);
  copy_elements(call.inputs[1], {address(out, part.offset), out.dtype, part.sizes, part.strides});
}

Values slice_update_gradient(const GradientCall& call) {
  const Value& g = call.seeds[0];
  const auto slice = attr::get<attr::Slice>(call.attributes);
  return {call.wanted[0] ? emit(op::slice_update, {g, zeros_like(call.inputs[1])}, slice) : Value(),
          call.wanted[1] ? emit(op::slice, {g}, slice) : Value()};
}

}  // namespace

void define_concat(OpList& ops) {
  ops.add(op::concat, {.summary = "Joins the operands along an axis.",
                       .max_operands = OpDef::any_number,
                       .type = concat_type,
                       .kernel = concat_kernel,
                       .gradient = concat_gradient});
  ops.add(op::part_like,
          {.summary = "The slice of a concat that came from one of the other operands.",
           .min_operands = 2,
           .max_operands = OpDef::any_number,
           .type = part_type,
           .gradient = part_gradient,
           .schema = shape_only_from(1),
           .cost = per_element(0)},
          {.kind = OpKind::placeholder, .decompose = decompose_part});
  ops.add(op::slice_update,
          {.summary = "The first operand with a slice of it replaced by the second.",
           .min_operands = 2,
           .type = slice_update_type,
           .kernel = slice_update_kernel,
           .gradient = slice_update_gradient});
}

}  // namespace ops

Value concat(const std::vector<Value>& parts, std::int64_t axis, std::source_location where) {
  const ops::CallSite site("concat", parts, where);
  DType dtype = parts[0].dtype();
  for (const Value& part : parts) dtype = promote(dtype, part.dtype());
  std::vector<Value> operands = parts;
  for (Value& part : operands) part = cast(part, dtype);
  return site.emit(op::concat, operands, {.axis = site.axis(axis, parts[0].rank())});
}

Value stack(const std::vector<Value>& parts, std::int64_t axis, std::source_location where) {
  const ops::CallSite site("stack", parts, where);
  std::vector<Value> operands = parts;
  for (Value& part : operands) part = unsqueeze(part, {axis});
  return concat(operands, axis);
}

}  // namespace gradcut
