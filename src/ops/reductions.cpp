// Sums and extremes over some axes.
#include <algorithm>
#include <cmath>

#include "ops/call_site.hpp"
#include "ops/reduce.hpp"

namespace gradcut {
namespace ops {
namespace {

template <class Wide>
void reduce_elements(const KernelCall& call, std::optional<int> identity,
                     Wide (*combine)(Wide, Wide)) {
  const View& x = call.inputs[0];
  const auto& axes = attr::get<attr::Axes>(call.attributes).axes;
  std::array<Sizes, 2> sizes;  // the kept dims, then the reduced ones
  std::array<Sizes, 2> strides;
  for (std::size_t axis = 0; axis < x.sizes.size(); ++axis) {
    const auto group = std::ranges::count(axes, static_cast<std::int64_t>(axis));
    sizes[group].push_back(x.sizes[axis]);
    strides[group].push_back(x.strides[axis]);
  }
  std::int64_t written = 0;
  for_each_position<1>(sizes[0], {strides[0]}, [&](const auto& outer) {
    Wide total = identity ? static_cast<Wide>(*identity) : load<Wide>(x, outer[0]);
    for_each_position<1>(sizes[1], {strides[1]}, [&](const auto& inner) {
      total = combine(total, load<Wide>(x, outer[0] + inner[0]));
    });
    store(call.outputs[0], written++, total);
  });
}

Shape reduced_shape(const OpSignature& in, bool may_be_empty) {
  const Ints& axes = checked_axes(in, in[0].shape.size());
  Shape shape;
  for (std::int64_t axis = 0; axis < std::ssize(in[0].shape); ++axis) {
    const Dim& dim = in[0].shape[axis];
    if (std::ranges::count(axes, axis) == 0) {
      shape.push_back(dim);
    } else if (dim == 0 && !may_be_empty) {
      fail("{} has no elements along axis {}", in.describe(0), axis);
    } else if (attr::get<attr::Reduction>(in.attributes()).keep_dims) {
      shape.emplace_back(1);
    }
  }
  return shape;
}

Values sum_gradient(const GradientCall& call) {
  return {broadcast_like(with_kept_dims(call.seeds[0], call.attributes), call.inputs[0])};
}

Values extreme_gradient(const GradientCall& call) {
  const Value& x = call.inputs[0];
  const DType wide = accumulator_dtype(x.dtype());
  const Value extreme = with_kept_dims(call.outputs[0], call.attributes);
  const Value wins = x == extreme;
  const Value winners =
      emit(op::sum, {cast(wins, wide)},
           {.axes = attr::get<attr::Axes>(call.attributes).axes, .keep_dims = true});
  const Value share = cast(with_kept_dims(call.seeds[0], call.attributes), wide) / winners;
  return {share_if(wins, cast(share, x.dtype()), extreme)};
}

Types argmax_type(const OpSignature& in) {
  const std::size_t axis = checked_axis(in);
  Shape shape = in[0].shape;
  if (shape[axis] == 0) fail("{} has no elements along axis {}", in.describe(0), axis);
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return {{i64, shape}};
}

template <bool largest>
void position_kernel(KernelCall& call) {
  const View& x = call.inputs[0];
  const std::size_t axis = axis_of(call.attributes);
  auto out = call.outputs[0].as<std::int64_t>().begin();
  with_wide_type(x.dtype, [&]<class Wide>(Wide) {
    for_each_position<1>(without_axis(x.sizes, axis), {without_axis(x.strides, axis)},
                         [&](const auto& at) {
                           *out = 0;
                           Wide best = load<Wide>(x, at[0]);
                           for (std::int64_t i = 1; i < x.sizes[axis] && !std::isnan(best); ++i) {
                             const Wide element = load<Wide>(x, at[0] + i * x.strides[axis]);
                             if (largest ? element <= best : element >= best) continue;
                             best = element;
                             *out = i;
                           }
                           ++out;
                         });
  });
}

Values decompose_sum_to(const Values& operands, const Attributes& /*attributes*/) {
  const Shape from = operands[0].shape();
  const Shape to = operands[1].shape();
  const std::int64_t added = std::ssize(from) - std::ssize(to);
  Ints axes;
  bool fits = added >= 0;
  for (std::int64_t axis = 0; fits && axis < std::ssize(from); ++axis) {
    if (axis < added || (to[axis - added] == 1 && from[axis] != 1)) {
      axes.push_back(axis);
    } else {
      fits = maybe_equal(from[axis], to[axis - added]);
    }
  }
  if (!fits) {
    CallSite("sum_to_like", operands[0])
        .refuse("{} is no broadcast of {}", describe(operands[0]), describe(operands[1]));
  }
  return {reshape(axes.empty() ? operands[0] : sum(operands[0], axes), to)};
}

}  // namespace

void add_reduction(OpList& ops, const ir::BuiltinOp<attr::Reduction>& op, Reducer reducer,
                   Accepts accepts) {
  const auto type = [accepts, identity = reducer.identity](const OpSignature& in) -> Types {
    require_dtype(in, 0, accepts);
    return {{in[0].dtype, reduced_shape(in, identity.has_value())}};
  };
  const auto kernel = [identity = reducer.identity, combine = reducer.combine](KernelCall& call) {
    combine.for_dtype(call.inputs[0].dtype,
                      [&](auto function) { reduce_elements(call, identity, function); });
  };
  ops.add(op, {.summary = std::move(reducer.summary),
               .type = type,
               .kernel = kernel,
               .gradient = std::move(reducer.gradient)});
}

Value reduce(const ir::BuiltinOp<attr::Reduction>& op, const Operand& x, const Ints& axes,
             bool keep_dims) {
  const CallSite site(op, x);
  Value value = site.value(x);
  const ir::OpId id = op;
  // Widen as NumPy and PyTorch do, since sums and products of narrow integers overflow too easily.
  if ((id == op::sum || id == op::prod) && !is_float(value.dtype()) && value.dtype() != u64) {
    value = cast(value, i64);
  }
  return site.emit(op, {value}, {.axes = site.axes(axes, value.rank()), .keep_dims = keep_dims});
}

Value with_kept_dims(const Value& reduced, const Attributes& attributes) {
  if (attr::get<attr::Reduction>(attributes).keep_dims || reduced.rank() == 0) return reduced;
  return unsqueeze(reduced, attr::get<attr::Axes>(attributes).axes);
}

Value share_if(const Value& wins, const Value& share, const Value& extreme) {
  return where(wins, share, where(extreme != extreme, stop_gradient(extreme), 0));
}

void define_reductions(OpList& ops) {
  constexpr Accepts all = Accepts::all;
  const auto add = [](auto a, auto b) { return wrapping(a) + wrapping(b); };
  const auto larger = [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; };
  const auto smaller = [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; };
  add_reduction(ops, op::sum, {"The sum.", 0, scalar_function<all>(add), sum_gradient},
                Accepts::numbers);
  add_reduction(ops, op::max,
                {"The largest element.", {}, scalar_function<all>(larger), extreme_gradient}, all);
  add_reduction(ops, op::min,
                {"The smallest element.", {}, scalar_function<all>(smaller), extreme_gradient},
                all);
  ops.add(op::argmax,
          {.summary = "The index of the first largest element along an axis. NaN is the largest.",
           .type = argmax_type,
           .kernel = position_kernel<true>,
           .stops_gradient = true});
  ops.add(op::argmin,
          {.summary = "The index of the first smallest element along an axis. NaN is the smallest.",
           .type = argmax_type,
           .kernel = position_kernel<false>,
           .stops_gradient = true});
  ops.add(op::sum_to_like,
          {.summary = "Sums the first operand over the dims in which it broadcasts the second.",
           .min_operands = 2,
           .type = [](const OpSignature& in) -> Types { return {{in[0].dtype, in[1].shape}}; },
           .gradient = [](const GradientCall& call) -> Values {
             return {broadcast_like(call.seeds[0], call.inputs[0])};
           },
           .schema = shape_only_from(1)},
          {.kind = OpKind::placeholder, .decompose = decompose_sum_to});
}

}  // namespace ops

Value sum(const Operand& x, const Ints& axes, bool keep_dims) {
  return ops::reduce(op::sum, x, axes, keep_dims);
}

Value max(const Operand& x, const Ints& axes, bool keep_dims) {
  return ops::reduce(op::max, x, axes, keep_dims);
}

Value min(const Operand& x, const Ints& axes, bool keep_dims) {
  return ops::reduce(op::min, x, axes, keep_dims);
}

Value mean(const Operand& x, const Ints& axes, bool keep_dims) {
  const ops::CallSite site("mean", x);
  const Value value = site.real(x);
  const DType wide = ops::accumulator_dtype(value.dtype());
  return cast(sum(cast(value, wide), axes, keep_dims) / size(value, axes), value.dtype());
}

Value norm(const Operand& x, const Ints& axes, bool keep_dims) {
  const ops::CallSite site("norm", x);
  const Value value = site.real(x);
  const Value wide = cast(value, ops::accumulator_dtype(value.dtype()));
  const Value squares = sum(wide * wide, axes, keep_dims);
  const Value is_zero = squares == 0;
  return cast(where(is_zero, 0, sqrt(where(is_zero, 1, squares))), value.dtype());
}

Value argmax(const Operand& x, std::int64_t axis) {
  const ops::CallSite site("argmax", x);
  const Value value = site.value(x);
  return site.emit(op::argmax, {value}, {.axis = site.axis(axis, value.rank())});
}

Value argmin(const Operand& x, std::int64_t axis) {
  const ops::CallSite site("argmin", x);
  const Value value = site.value(x);
  return site.emit(op::argmin, {value}, {.axis = site.axis(axis, value.rank())});
}

Value variance(const Operand& x, const Ints& axes, bool keep_dims, double correction) {
  const ops::CallSite site("variance", x);
  const Value value = site.real(x);
  const Value wide = cast(value, ops::accumulator_dtype(value.dtype()));
  const Value centred = wide - mean(wide, axes, true);
  const Value count = maximum(cast(size(value, axes), wide.dtype()) - correction, 0);
  return cast(sum(centred * centred, axes, keep_dims) / count, value.dtype());
}

Value sum_to_like(const Operand& x, const Value& like) {
  const ops::CallSite site("sum_to_like", x);
  Value value = site.value(x);
  if (surely_equal(value.shape(), like.shape())) return value;
  if (is_static(like.shape())) return ops::decompose_sum_to({value, like}, {})[0];
  return site.emit(op::sum_to_like, {value, like});
}

}  // namespace gradcut
