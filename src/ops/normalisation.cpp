// Normalisation layers. Those that work on rows share one op, and batch norm has an op for its
// moments.
#include "ops/normalisation.hpp"

#include <numeric>
#include "gradcut/functional.hpp"
#include "ops/call_site.hpp"
#include "ops/define.hpp"
#include "ops/window.hpp"

namespace gradcut {
namespace ops {
namespace {

Types normalise_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::floats);
  if (in[0].shape.empty()) fail("{} has no dim to normalise", in.describe(0));

  if (const auto epsilon = attr::get<attr::Normalise>(in.attributes()).epsilon; !(epsilon >= 0))
    fail("its epsilon cannot be {}", epsilon);
  Type rows = in[0];
  rows.shape.back() = 1;
  return {in[0], rows};
}

Values decompose_normalise(const Values& operands, const Attributes& attributes) {
  const DType dtype = operands[0].dtype();
  Value x = cast(operands[0], accumulator_dtype(dtype));
  if (attr::get<attr::Centre>(attributes).centre) x -= mean(x, {-1}, true);
  const Value factor =
      1 / sqrt(mean(x * x, {-1}, true) + attr::get<attr::Normalise>(attributes).epsilon);
  return {cast(x * factor, dtype), cast(factor, dtype)};
}

Values normalise_gradient(const GradientCall& call) {
  const Value& y = call.outputs[0];
  const Value& factor = call.outputs[1];
  Value gradient;
  if (call.seeds[0].defined()) {
    gradient = emit(op::normalise_gradient, {call.seeds[0], y, factor},
                    {.centre = attr::get<attr::Centre>(call.attributes).centre});
  }
  if (!call.seeds[1].defined()) return {gradient};
  const Value through_factor = y * (call.seeds[1] * factor * factor / -size(y, {-1}));
  return {gradient.defined() ? gradient + through_factor : through_factor};
}

Types normalise_gradient_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::floats);
  require_same_type(in, 0, 1);

  Type rows = in[0];
  if (!rows.shape.empty()) rows.shape.back() = 1;
  if (rows.shape.empty() || !maybe_equal(rows, in[2]))
    fail("{} must have one factor for each row of {}", in.describe(2), in.describe(0));
  return {in[0]};
}

Values decompose_normalise_gradient(const Values& operands, const Attributes& attributes) {
  const auto wide = [&](std::size_t i) {
    return cast(operands[i], accumulator_dtype(operands[i].dtype()));
  };
  const Value g = wide(0);
  const Value y = wide(1);
  const Value centred = attr::get<attr::Centre>(attributes).centre ? g - mean(g, {-1}, true) : g;
  return {cast((centred - y * mean(g * y, {-1}, true)) * wide(2), operands[0].dtype())};
}

Types moments_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::floats);
  if (in[0].shape.size() < 2) fail("{} must have rows and channels", in.describe(0));
  const Type channels{in[0].dtype, {in[0].shape.back()}};
  return {channels, channels};
}

Ints row_axes(const Value& x) {
  Ints axes(x.rank() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Value row_count(const Value& x) { return maximum(size(x, row_axes(x)), 1); }

Values decompose_moments(const Values& operands, const Attributes& /*attributes*/) {
  const DType dtype = operands[0].dtype();
  const Value x = cast(operands[0], accumulator_dtype(dtype));
  const Value centre = sum(x, row_axes(x)) / row_count(x);
  const Value centred = x - centre;
  return {cast(centre, dtype), cast(sum(centred * centred, row_axes(x)) / row_count(x), dtype)};
}

/// The variance's derivative with respect to the mean is zero, which saves a sum over all of x.
Values moments_gradient(const GradientCall& call) {
  const Value& x = call.inputs[0];
  return {(x - call.outputs[0]) * (2 * call.seeds[1] / row_count(x)) +
          call.seeds[0] / row_count(x)};
}

/// Normalises the last `dims` dims of a value together.
Value normalised(const CallSite& site, const Value& x, std::int64_t dims, double epsilon,
                 bool centre) {
  if (dims < 1 || dims > static_cast<std::int64_t>(x.rank()))
    site.refuse("cannot normalise the last {} dims of {}", dims, describe(x));
  const Value rows =
      site.emit(op::normalise, {flatten(x, -dims)}, {.centre = centre, .epsilon = epsilon});
  return dims == 1 ? rows : reshape_like(rows, x);
}

Value row_norm(std::string_view op, const Operand& x, const Value& scale, const Value& bias,
               const NormOptions& options, bool centre) {
  const CallSite site(op, x);
  const Value value = site.real(x);
  Value result = normalised(site, value, options.dims, options.epsilon, centre);
  const Shape shape = value.shape();
  const auto checked = [&](const Value& part) {
    if (!maybe_equal(part.shape(), Shape(shape.end() - options.dims, shape.end()))) {
      site.refuse("{} must have the last {} of {}", describe(part), counted(options.dims, "dim"),
                  describe(value));
    }
    return cast(part, value.dtype());
  };
  if (scale.defined()) result *= checked(scale);
  return bias.defined() ? result + checked(bias) : result;
}

/// All axes but that of the channels.
Ints other_axes(const CallSite& site, const Value& x) {
  if (x.rank() < 2) site.refuse("{} must be [batch, channels, ...]", describe(x));
  Ints axes = site.axes({}, x.rank());
  axes.erase(axes.begin() + 1);
  return axes;
}

Value checked_channels(const CallSite& site, const Value& vector, const Value& x, DType dtype) {
  if (!maybe_equal(vector.shape(), Shape{x.dim(1)}))
    site.refuse("{} must have one element for each channel of {}", describe(vector), describe(x));
  return cast(vector, dtype);
}

/// A vector, made to broadcast along the channels of `x`.
Value per_channel(const CallSite& site, const Value& vector, const Value& x, DType dtype) {
  return unsqueeze(checked_channels(site, vector, x, dtype), other_axes(site, x));
}

/// Moves a running statistic toward the batch's. A second use in one program sees the first's
/// update.
void track(const CallSite& site, const Value& running, const Value& observed, const Value& count,
           double momentum) {
  const ir::Graph& graph = site.graph();
  const std::uint32_t source = graph.values[graph.id(running)].source;
  if (source == ir::none || graph.sources[source].role != ir::Source::Role::buffer) {
    site.refuse("the running statistic {} must be a buffer", describe(running));
  }
  const ProgramScope scope(running);
  const Value current = current_program().updated(running);
  const Value moved =
      current * (1 - momentum) + cast(reshape_like(observed, current), current.dtype()) * momentum;
  current_program().update(running, where(count > 0, moved, current));
}

}  // namespace

BatchNormalised batch_normalised(const Value& x, const Value& scale, const Value& bias,
                                 const Value& stored_mean, const Value& stored_variance,
                                 double epsilon) {
  const CallSite site("batch_norm", x);
  other_axes(site, x);
  const auto vector = [&](const Value& given) {
    return checked_channels(site, given, x, x.dtype());
  };
  const auto or_stored = [&](const Value& own, const Value& stored) {
    return stored.defined() ? by_mode(own, vector(stored)) : own;
  };
  const Value rows = x.rank() > 2 ? channels_last(x) : x;
  const Values moments = site.emit_all(op::moments, {rows});
  const Value deviation = sqrt(or_stored(moments[1], stored_variance) + epsilon);
  Value y = (rows - or_stored(moments[0], stored_mean)) *
            (scale.defined() ? vector(scale) / deviation : 1 / deviation);
  if (bias.defined()) y += vector(bias);
  return {x.rank() > 2 ? channels_first(y) : y, moments[0], moments[1]};
}

void define_normalisation(OpList& ops) {
  ops.add(op::moments,
          {.summary = "The mean and the biased variance over all dims but the last.",
           .type = moments_type,
           .gradient = moments_gradient,
           .cost = per_element(4)},
          {.decompose = decompose_moments});
  ops.add(
      op::normalise,
      {.summary = "Each row, centred or not, over the root of its mean square; and that factor.",
       .type = normalise_type,
       .gradient = normalise_gradient,
       .cost = per_element(10)},
      {.decompose = decompose_normalise, .accepts_undefined_seeds = true});
  ops.add(op::normalise_gradient,
          {.summary = "The gradient of normalise, from its seed and its two outputs.",
           .min_operands = 3,
           .type = normalise_gradient_type,
           .cost = per_element(10)},
          {.decompose = decompose_normalise_gradient});
}

}  // namespace ops

Value layer_norm(const Operand& x, const Value& scale, const Value& bias,
                 const NormOptions& options) {
  return ops::row_norm("layer_norm", x, scale, bias, options, true);
}

Value rms_norm(const Operand& x, const Value& scale, const NormOptions& options) {
  return ops::row_norm("rms_norm", x, scale, {}, options, false);
}

Value group_norm(const Operand& x, std::int64_t groups, const Value& scale, const Value& bias,
                 double epsilon) {
  const ops::CallSite site("group_norm", x);
  const Value value = site.real(x);
  const std::int64_t dims = std::ssize(ops::other_axes(site, value));
  if (groups < 1 || !maybe_equal(value.dim(1) / groups * groups, value.dim(1))) {
    site.refuse("the channels of {} do not divide into {} groups", ops::describe(value), groups);
  }
  Value result = reshape_like(
      ops::normalised(site, unflatten(value, 1, {groups, -1}), dims, epsilon, true), value);
  if (scale.defined()) result *= ops::per_channel(site, scale, value, value.dtype());
  return bias.defined() ? result + ops::per_channel(site, bias, value, value.dtype()) : result;
}

Value batch_norm(const Operand& x, const Value& scale, const Value& bias, const Value& running_mean,
                 const Value& running_variance, const BatchNormOptions& options) {
  const ops::CallSite site("batch_norm", x);
  const Value given = site.real(x);
  const Ints axes = ops::other_axes(site, given);
  const bool has_statistics = running_mean.defined();
  if (has_statistics != running_variance.defined())
    site.refuse("it needs both running statistics or neither");
  const Value wide = cast(given, ops::accumulator_dtype(given.dtype()));
  if (options.frozen && has_statistics) {
    const auto spread = [&](const Value& vector) {
      return ops::per_channel(site, vector, given, wide.dtype());
    };
    const Value deviation = sqrt(spread(running_variance) + options.epsilon);
    const Value result = (wide - spread(running_mean)) *
                         (scale.defined() ? spread(scale) / deviation : 1 / deviation);
    return cast(bias.defined() ? result + spread(bias) : result, given.dtype());
  }
  const auto [result, mean, variance] =
      ops::batch_normalised(wide, scale, bias, running_mean, running_variance, options.epsilon);
  if (has_statistics) {
    const Value count = size(wide, axes);
    ops::track(site, running_mean, mean, count, options.momentum);
    ops::track(site, running_variance, variance * count / maximum(count - 1, 1), count,
               options.momentum);
  }
  return cast(result, given.dtype());
}

}  // namespace gradcut
