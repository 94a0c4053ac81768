// Ops that depend on the order of the elements along an axis: running sums and the top k.

#include "ops/ordering.hpp"

#include "ops/call_site.hpp"
#include "ops/elementwise.hpp"

namespace gradcut {
namespace ops {
namespace {

/// Calls `visit(offset in x, offset in out)` for the first element of each line along the axis.
template <class Visit>
void for_each_line(const View& x, const View& out, std::size_t axis, const Visit& visit) {
  for_each_position<2>(without_axis(x.sizes, axis),
                       {without_axis(x.strides, axis), without_axis(out.strides, axis)},
                       [&](const auto& at) { visit(at[0], at[1]); });
}

Types cumsum_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::numbers);
  checked_axis(in);
  return {in[0]};
}

void cumsum_kernel(KernelCall& call) {
  const View& x = call.inputs[0];
  const View& out = call.outputs[0];
  const std::size_t axis = axis_of(call.attributes);
  const bool reverse = attr::get<attr::Cumsum>(call.attributes).reverse;
  const std::int64_t length = x.sizes[axis];
  with_wide_type(x.dtype, [&]<class Wide>(Wide) {
    for_each_line(x, out, axis, [&](std::int64_t from, std::int64_t to) {
      auto total = wrapping(Wide{});
      for (std::int64_t step = 0; step < length; ++step) {
        const std::int64_t i = reverse ? length - 1 - step : step;
        total += wrapping(load<Wide>(x, from + i * x.strides[axis]));
        store(out, to + i * out.strides[axis], static_cast<Wide>(total));
      }
    });
  });
}

Values cumsum_gradient(const GradientCall& call) {
  return {cumsum(call.seeds[0], attr::get<attr::Axis>(call.attributes).axis,
                 !attr::get<attr::Cumsum>(call.attributes).reverse)};
}

Types top_k_type(const OpSignature& in) {
  const std::size_t axis = checked_axis(in);
  const auto& count = attr::get<attr::TopK>(in.attributes()).count;
  if (count.size() != 1 || count[0].is_unknown()) fail("its count must be one dim that is known");
  Shape shape = in[0].shape;
  if (const Dim rest = shape[axis] - count[0]; rest.is_static() && rest.size() < 0) {
    fail("{} has fewer than {} elements along axis {}", in.describe(0), to_string(count[0]), axis);
  }
  shape[axis] = count[0];
  return {{i64, shape}};
}

void top_k_kernel(KernelCall& call) {
  const View& x = call.inputs[0];
  const View& out = call.outputs[0];
  const std::size_t axis = axis_of(call.attributes);
  const bool largest = attr::get<attr::TopK>(call.attributes).largest;
  const std::span order(reinterpret_cast<std::int64_t*>(call.workspace.data()), x.sizes[axis]);
  with_wide_type(x.dtype, [&]<class Wide>(Wide) {
    for_each_line(x, out, axis, [&](std::int64_t from, std::int64_t to) {
      order_top(order, out.sizes[axis], largest,
                [&](std::int64_t i) { return load<Wide>(x, from + i * x.strides[axis]); });
      for (std::int64_t i = 0; i < out.sizes[axis]; ++i)
        store(out, to + i * out.strides[axis], order[i]);
    });
  });
}

}  // namespace

void define_ordering(OpList& ops) {
  ops.add(op::cumsum, {.summary = "The running sum along an axis.",
                       .type = cumsum_type,
                       .kernel = cumsum_kernel,
                       .gradient = cumsum_gradient,
                       .cost = per_element(4)});
  ops.add(op::top_k,
          {.summary = "The indices of the largest or smallest elements along an axis, in order.",
           .type = top_k_type,
           .kernel = top_k_kernel,
           .stops_gradient = true,
           .cost = per_element(50),
           .workspace = [](const OpSignature& in) {
             return byte_count({i64, {in[0].shape[axis_of(in.attributes())]}});
           }});
}

}  // namespace ops

Value cumsum(const Operand& x, std::int64_t axis, bool reverse) {
  const ops::CallSite site("cumsum", x);
  Value value = site.value(x);
  if (!is_float(value.dtype()) && value.dtype() != u64) value = cast(value, i64);
  return site.emit(op::cumsum, {value},
                   {.axis = site.axis(axis, value.rank()), .reverse = reverse});
}

std::pair<Value, Value> top_k(const Operand& x, const Dim& k, std::int64_t axis, bool largest) {
  const ops::CallSite site("top_k", x);
  const Value value = site.value(x);
  const Value indices =
      site.emit(op::top_k, {value},
                {.axis = site.axis(axis, value.rank()), .count = Shape{k}, .largest = largest});
  return {take_along_axis(value, indices, axis), indices};
}

}  // namespace gradcut
