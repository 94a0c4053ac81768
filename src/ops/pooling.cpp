// Pooling over a sliding window.
#include <cmath>

#include "base/elements.hpp"
#include "base/layout.hpp"
#include "ops/define.hpp"
#include "ops/window.hpp"

namespace gradcut {
namespace ops {
namespace {

Types max_pool_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::floats);
  const auto& sizes = in.attributes().get<Ints>("window");
  Shape shape = in[0].shape;
  if (sizes.empty() || shape.size() != sizes.size() + 2) {
    fail("{} does not have a batch, channels and {}", in.describe(0),
         counted(sizes.size(), "spatial dim"));
  }
  const Window window(in.attributes());
  window.check(sizes.size());
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (window.padding[d] > sizes[d] / 2) fail("the padding must be half the window at most");
    shape[d + 2] = window.places(d, shape[d + 2], sizes[d]);
  }
  return {{in[0].dtype, shape}, {i64, shape}};
}

void max_pool_kernel(KernelCall& call) {
  const View& x = call.inputs[0];
  const View& out = call.outputs[0];
  const Window window(call.attributes);
  const Sizes taps(call.attributes.get<Ints>("window"));
  const Sizes tap_strides = row_major_strides(taps);
  const std::span<std::int64_t> winners = call.outputs[1].as<std::int64_t>();
  for (std::int64_t place = 0; place < std::ssize(winners); ++place) {
    const auto coordinate = [&](std::size_t d) { return place / out.strides[d] % out.sizes[d]; };
    double best = 0;
    std::int64_t winner = -1;
    for (std::int64_t tap = 0; tap < taps.count(); ++tap) {
      std::int64_t offset = coordinate(0) * x.strides[0] + coordinate(1) * x.strides[1];
      std::int64_t position = 0;
      bool inside = true;
      for (std::size_t d = 0; inside && d < taps.size(); ++d) {
        const std::int64_t at = coordinate(d + 2) * window.stride[d] - window.padding[d] +
                                tap / tap_strides[d] % taps[d] * window.dilation[d];
        inside = at >= 0 && at < x.sizes[d + 2];
        offset += at * x.strides[d + 2];
        position = position * x.sizes[d + 2] + at;
      }
      if (!inside) continue;
      const auto element = load<double>(x, offset);
      if (winner < 0 || (!(element <= best) && !std::isnan(best))) {
        best = element;
        winner = position;
      }
    }
    if (winner < 0) fail("a window lies wholly in the padding");
    store(out, place, best);
    winners[place] = winner;
  }
}

Values max_pool_gradient(const GradientCall& call) {
  const Value& x = call.inputs[0];
  return {reshape_like(scatter(flatten(zeros_like(x), 2), flatten(call.outputs[1], 2),
                               flatten(call.seeds[0], 2), 2, Combine::add),
                       x)};
}

}  // namespace

void define_pooling(OpList& ops) {
  ops.add({.name = "max_pool",
           .summary = "The first largest element of each window, and its position in its channel.",
           .attributes = {"dilation", "padding", "stride", "window"},
           .type = max_pool_type,
           .kernel = max_pool_kernel,
           .gradient = max_pool_gradient,
           .cost = per_element(4)},
          {.can_fail = true});
}

}  // namespace ops

Value max_pool(const Operand& x, const Ints& window, const PoolOptions& options) {
  const ops::Site site("max_pool", x);
  const Value value = site.value(x);
  const auto list = [&](const char* name, const Ints& given) {
    return Attributes::Entry(name, ops::per_spatial_dim(site, value, given, name));
  };
  return site.emit({value}, {list("window", window),
                             list("stride", options.stride.empty() ? window : options.stride),
                             list("padding", options.padding), list("dilation", options.dilation)});
}

}  // namespace gradcut
