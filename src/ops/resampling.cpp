// Image resizing, as gathers and sums along one spatial dim after another.

#include <numeric>
#include "gradcut/functional.hpp"
#include "ops/define.hpp"
#include "ops/window.hpp"

namespace gradcut {
namespace {

/// `places` are the int64 positions of the result along the axis.
Value resampled(const Value& x, std::int64_t axis, const Value& places,
                const ResizeOptions& options) {
  const Value from = size(x, {axis});
  const Value to = size(places);
  if (options.mode == Interpolation::nearest) return gather(x, floor_div(places * from, to), axis);

  // Each source coordinate is an exact fraction of integers, so that rounding cannot shift it.
  const Value numerator =
      options.align_corners ? places * (from - 1) : maximum((2 * places + 1) * from - to, 0);
  const Value denominator = options.align_corners ? maximum(to - 1, 1) : 2 * to;
  const auto [below, remainder] = divmod(numerator, denominator);
  Value weight = cast(cast(remainder, f64) / denominator, x.dtype());
  while (static_cast<std::int64_t>(weight.rank()) < static_cast<std::int64_t>(x.rank()) - axis)
    weight = unsqueeze(weight, {-1});
  return gather(x, below, axis) * (1 - weight) +
         gather(x, minimum(below + 1, from - 1), axis) * weight;
}

template <class Places>
Value resized(const ops::CallSite& site, const Operand& x, const ResizeOptions& options,
              const Places& places) {
  Value value =
      ops::channels_last(options.mode == Interpolation::nearest ? site.value(x) : site.real(x));
  // The last dim goes first, so that the larger copies move the longer runs.
  for (auto axis = static_cast<std::int64_t>(value.rank()) - 2; axis > 0; --axis) {
    value = resampled(value, axis, places(value, axis), options);
  }
  return ops::channels_first(value);
}

}  // namespace

Value resize(const Operand& x, const Shape& sizes, const ResizeOptions& options) {
  const ops::CallSite site("resize", x);
  ops::per_spatial_dim(site, site.value(x), Ints(sizes.size()), "size");
  return resized(site, x, options, [&](const Value& /*value*/, std::int64_t axis) {
    return site.arange(sizes[sizes.size() == 1 ? 0 : axis - 1]);
  });
}

Value upsample(const Operand& x, const Ints& factors, const ResizeOptions& options) {
  const ops::CallSite site("upsample", x);
  const Ints each = ops::per_spatial_dim(site, site.value(x), factors, "factor");
  return resized(site, x, options, [&](const Value& value, std::int64_t axis) {
    const std::int64_t factor = each[axis - 1];
    if (factor < 1) site.refuse("a factor must be 1 or more, not {}", factor);
    return flatten(unsqueeze(arange_like(value, axis), {1}) * factor + site.arange(factor));
  });
}

Value adaptive_avg_pool(const Operand& x, const Ints& sizes) {
  const ops::CallSite site("adaptive_avg_pool", x);
  Value value = site.real(x);
  const Ints wanted = ops::per_spatial_dim(site, value, sizes, "size");
  if (std::ranges::min(wanted) < 1) site.refuse("each size must be 1 or more");
  Ints spatial(wanted.size());
  std::iota(spatial.begin(), spatial.end(), 2);
  if (std::ranges::max(wanted) == 1) return mean(value, spatial, true);
  for (const std::int64_t axis : spatial) {
    // Window i reaches from floor(i n / m) up to ceil((i + 1) n / m).
    const std::int64_t count = wanted[axis - 2];
    const Value length = size(value, {axis});
    const Value start = floor_div(site.arange(count) * length, count);
    const Value stop = floor_div((site.arange(count) + 1) * length + (count - 1), count);
    const Value positions = unsqueeze(arange_like(value, axis), {1});
    const Value members = where((positions >= start) & (positions < stop),
                                unsqueeze(transpose(value, axis, -1), {-1}), 0);
    value = transpose(sum(members, {-2}) / (stop - start), axis, -1);
  }
  return value;
}

}  // namespace gradcut
