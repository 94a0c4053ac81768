// Normalising layers, as functions that emit primitives.
#include <algorithm>

#include "ops/define.hpp"
#include "ops/site.hpp"

namespace gradcut {
namespace {

/// Moves a running statistic toward the batch's. A second use in one program builds on the first.
void track(const ops::Site& site, const Value& running, const Value& observed, const Value& count,
           double momentum) {
  ir::Graph& graph = site.graph();
  const ir::ValueId state = graph.id(running);
  const std::uint32_t source = graph.values[state].source;
  if (source == ir::none || graph.sources[source].role != ir::Source::Role::buffer) {
    site.refuse("the running statistic {} must be a buffer", ops::describe(running));
  }
  auto update = std::ranges::find(graph.updates, state, &ir::Update::state);
  if (update == graph.updates.end()) update = graph.updates.insert(update, {state, state});
  const Value current = graph.handle(update->next);
  const Value moved =
      current * (1 - momentum) + cast(reshape_like(observed, current), current.dtype()) * momentum;
  update->next = graph.id(where(count > 0, moved, current));
}

}  // namespace

Value batch_norm(const Operand& x, const Value& scale, const Value& bias, const Value& running_mean,
                 const Value& running_variance, const BatchNormOptions& options) {
  const ops::Site site("batch_norm", x);
  const Value given = site.real(x);
  if (given.rank() < 2) site.refuse("{} must be [batch, channels, ...]", ops::describe(given));
  const Value wide = cast(given, ops::accumulator_dtype(given.dtype()));
  Ints axes = site.axes({}, wide.rank());
  axes.erase(axes.begin() + 1);
  const auto per_channel = [&](const Value& vector) {
    if (!maybe_equal(vector.shape(), Shape{wide.dim(1)})) {
      site.refuse("{} must have one element for each channel of {}", ops::describe(vector),
                  ops::describe(given));
    }
    return unsqueeze(cast(vector, wide.dtype()), axes);
  };
  const Value stored_mean = per_channel(running_mean);
  const Value stored_variance = per_channel(running_variance);
  const Value gain = per_channel(scale);
  const Value offset = per_channel(bias);

  const Value count = size(wide, axes);
  const Value batch_mean = sum(wide, axes, true) / maximum(count, 1);
  const Value centred = wide - by_mode(batch_mean, stored_mean);
  const Value squares = sum(centred * centred, axes, true);
  track(site, running_mean, batch_mean, count, options.momentum);
  track(site, running_variance, squares / maximum(count - 1, 1), count, options.momentum);
  const Value deviation =
      sqrt(by_mode(squares / maximum(count, 1), stored_variance) + options.epsilon);
  return cast(centred * (gain / deviation) + offset, given.dtype());
}

}  // namespace gradcut
