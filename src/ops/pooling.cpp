// Pooling over a sliding window. An average is a convolution of each channel with ones.

#include <cmath>

#include "gradcut/functional.hpp"
#include "ops/elementwise.hpp"
#include "ops/window.hpp"

namespace gradcut {
namespace ops {
namespace {

/// Only windows that start or end in the padding can miss every element.
void refuse_empty_windows(const Window& window, std::size_t dim, std::int64_t length,
                          std::int64_t places, std::int64_t taps) {
  const std::int64_t step = window.dilation[dim];
  const auto check = [&](std::int64_t place) {
    const std::int64_t start = place * window.stride[dim] - window.padding[dim];
    const std::int64_t skipped = start < 0 ? (step - 1 - start) / step : 0;
    if (skipped >= taps || start + skipped * step >= length)
      fail("a window lies wholly in the padding of spatial dim {}", dim);
    return start < 0;
  };
  check(places - 1);
  // Once two windows have met the same first element, those that follow repeat the pattern.
  for (std::int64_t place = 0; place < places && place <= length && check(place);) ++place;
}

Types max_pool_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::numbers);
  const auto& sizes = attr::get<attr::MaxPool>(in.attributes()).window;
  Shape shape = in[0].shape;
  const Window window(in.attributes());
  window.check(shape.size());
  if (sizes.size() != shape.size() - 2)
    fail("{} does not have {}", in.describe(0), counted(sizes.size(), "spatial dim"));
  Sizes(sizes).count();  // refuses a window whose size would overflow
  if (const Dim positions = element_count({shape.begin() + 1, shape.end() - 1});
      positions.is_static() && positions.size() > INT32_MAX) {
    fail("each channel of {} has more than 2^31 elements", in.describe(0));
  }
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    const Dim length = shape[d + 1];
    shape[d + 1] = window.places(d, length, sizes[d]);
    if (length.is_static())
      refuse_empty_windows(window, d, length.size(), shape[d + 1].size(), sizes[d]);
  }
  return {{in[0].dtype, shape}, {i32, shape}};
}

void max_pool_kernel(KernelCall& call) {
  const View& x = call.inputs[0];
  const View& out = call.outputs[0];
  const Geometry geometry(call.attributes, x.sizes, out.sizes,
                          Sizes(attr::get<attr::MaxPool>(call.attributes).window));
  const std::span<std::int32_t> winners = call.outputs[1].as<std::int32_t>();
  const std::int64_t channels = x.sizes.back();
  const std::int64_t places = Geometry::count(geometry.places);
  with_wide_type(x.dtype, [&]<class Wide>(Wide) {
    for (std::int64_t at = 0; at < std::ssize(winners); ++at) {
      const std::int64_t first =
          at / channels / places * x.strides[0] + at % channels * x.strides.back();
      const Geometry::Triple place = Geometry::unravel(at / channels % places, geometry.places);
      Wide best = 0;
      winners[at] = -1;
      geometry.for_each_tap(place, [&](std::int64_t /*tap*/, std::int64_t position) {
        const Wide element = load<Wide>(x, first + geometry.offset(x, 1, position));
        if (winners[at] >= 0 && (element <= best || std::isnan(best))) return;
        best = element;
        winners[at] = static_cast<std::int32_t>(position);
      });
      store(out, at, best);
    }
  });
}

Values max_pool_gradient(const GradientCall& call) {
  const auto planes = [](const Value& x) { return flatten(x, 1, -2); };
  const Value& x = call.inputs[0];
  return {reshape_like(scatter(planes(zeros_like(x)), planes(call.outputs[1]),
                               planes(call.seeds[0]), 1, Combine::add),
                       x)};
}

/// A pool's options with an entry for each spatial dim.
struct Pool {
  Pool(const CallSite& site, const Value& x, const Ints& sizes, const PoolOptions& options)
      : window(per_spatial_dim(site, x, sizes, "window")),
        stride(per_spatial_dim(site, x, options.stride.empty() ? sizes : options.stride, "stride")),
        dilation(per_spatial_dim(site, x, options.dilation, "dilation")),
        padding(padding_for(site, x, options.padding)),
        overhang(padding.size()) {
    for (std::size_t d = 0; d < window.size(); ++d) {
      if (window[d] < 1 || window[d] > 1 << 30)
        site.refuse("a window cannot have {} elements", window[d]);
      // Pad enough for one more window, unless that window would start beyond the last element.
      const std::int64_t room = (window[d] - 1) * dilation[d] - padding[window.size() + d];
      if (options.ceil_mode) overhang[window.size() + d] = std::min(stride[d] - 1, room);
    }
  }

  Ints total_padding() const {
    Ints total = overhang;
    for (std::size_t i = 0; i < total.size(); ++i) total[i] += padding[i];
    return total;
  }

  /// The sum of each window of a value whose channels are last.
  Value sums(const CallSite& site, const Value& x) const {
    Shape shape = to_shape(Sizes(window));
    shape.insert(shape.end(), 2, 1);
    const Value ones = ones_like(broadcast(site.value(0), shape) + arange_like(x, -1));

    return site.emit(
        op::conv, {x, cast(ones, x.dtype())},
        {.dilation = dilation, .groups = 0, .padding = total_padding(), .stride = stride});
  }

  /// How many elements each window holds, in a shape that broadcasts with the `totals` of `x`.
  Value counts(const Value& x, const Value& totals, bool counts_padding) const {
    const std::int64_t dims = std::ssize(window);
    Value product;
    for (std::int64_t d = 0; d < dims; ++d) {
      const Value start = arange_like(totals, d + 1) * stride[d] - padding[d];
      const auto taps_before = [&](const Operand& position) {
        return clamp(-floor_div(start - position, dilation[d]), 0, window[d]);
      };
      const Value length = size(x, {d + 1});
      const Value taps = counts_padding ? taps_before(length + padding[dims + d])
                                        : taps_before(length) - taps_before(0);
      product = unsqueeze(d == 0 ? taps : product * taps, {-1});
    }
    return cast(maximum(product, 1), totals.dtype());
  }

  Ints window;
  Ints stride;
  Ints dilation;
  Ints padding;
  /// The padding that `ceil_mode` adds.
  Ints overhang;
};

}  // namespace

void define_pooling(OpList& ops) {
  ops.add(op::max_pool,
          {.summary = "The first largest element of each window, and its position; channels last.",
           .type = max_pool_type,
           .kernel = max_pool_kernel,
           .gradient = max_pool_gradient,
           .cost = per_element(4)});
}

}  // namespace ops

std::pair<Value, Value> max_pool_with_indices(const Operand& x, const Ints& window,
                                              const PoolOptions& options) {
  const ops::CallSite site("max_pool", x);
  const Value value = site.value(x);
  const ops::Pool pool(site, value, window, options);

  const Values results = site.emit_all(op::max_pool, {ops::channels_last(value)},
                                       {.dilation = pool.dilation,
                                        .padding = pool.total_padding(),
                                        .stride = pool.stride,
                                        .window = pool.window});
  return {ops::channels_first(results[0]), ops::channels_first(cast(results[1], i64))};
}

Value max_pool(const Operand& x, const Ints& window, const PoolOptions& options) {
  return max_pool_with_indices(x, window, options).first;
}

Value avg_pool(const Operand& x, const Ints& window, const PoolOptions& options) {
  const ops::CallSite site("avg_pool", x);
  const Value value = site.real(x);
  const ops::Pool pool(site, value, window, options);
  const Value wide = ops::channels_last(cast(value, ops::accumulator_dtype(value.dtype())));
  const Value totals = pool.sums(site, wide);
  const bool is_padded = std::ranges::count(pool.padding, 0) < std::ssize(pool.padding);
  const Value counts = options.ceil_mode || (is_padded && !options.count_padding)
                           ? pool.counts(wide, totals, options.count_padding)
                           : site.value(Sizes(pool.window).count(), wide.dtype());
  return ops::channels_first(cast(totals / counts, value.dtype()));
}

}  // namespace gradcut
