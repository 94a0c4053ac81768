#include "ops/window.hpp"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.hpp"
#include "gradcut/ops.hpp"

namespace gradcut::ops {

void Window::check(std::size_t rank) const {
  if (rank < 3 || rank > 5)
    fail("it takes a batch, channels and 1 to 3 spatial dims, not {} dims", rank);
  const std::size_t dims = rank - 2;
  constexpr std::int64_t largest = 1 << 30;
  const auto require = [&](std::span<const std::int64_t> list, std::string_view name,
                           std::int64_t least) {
    if (list.size() != dims ||
        std::ranges::any_of(list, [&](std::int64_t n) { return n < least || n > largest; })) {
      fail("the {} must have {}, each from {} to {}", name, counted(dims, "number"), least,
           largest);
    }
  };
  require(stride, "stride", 1);
  require(dilation, "dilation", 1);
  require(std::span(padding).first(padding.size() / 2), "padding", 0);
  require(std::span(padding).subspan(dims), "padding after the dims", -largest);
}

Dim Window::places(std::size_t dim, const Dim& length, const Dim& size) const {
  const Dim room = length - length_for(dim, 1, size);
  if (size.is_static() && (size.size() < 1 || (room.is_static() && room.size() < 0))) {
    fail("a window of {} does not fit in spatial dim {}, which has {} elements", to_string(size),
         dim, to_string(length));
  }
  return room / stride[dim] + 1;
}

Dim Window::length_for(std::size_t dim, const Dim& places, const Dim& size) const {
  return (places - 1) * stride[dim] + (size - 1) * dilation[dim] + 1 - padding[dim] -
         padding[stride.size() + dim];
}

Geometry::Geometry(const Attributes& attributes, const Sizes& image, const Sizes& result,
                   const Sizes& window)
    : dims(image.size() - 2) {
  const Window given(attributes);
  for (std::size_t d = 0; d < dims; ++d) {
    const std::size_t own = 3 - dims + d;
    lengths[own] = image[d + 1];
    places[own] = result[d + 1];
    taps[own] = window[d];
    stride[own] = given.stride[d];
    dilation[own] = given.dilation[d];
    before[own] = given.padding[d];
  }
}

std::pair<std::int64_t, std::int64_t> Geometry::taps_inside(std::size_t d,
                                                            std::int64_t place) const {
  const std::int64_t start = place * stride[d] - before[d];
  const auto taps_before = [&](std::int64_t position) {
    return std::min(ceil_div(std::max<std::int64_t>(position - start, 0), dilation[d]), taps[d]);
  };
  return {taps_before(0), taps_before(lengths[d])};
}

std::int64_t Geometry::offset(const View& view, std::size_t first, std::int64_t position) const {
  std::int64_t offset = 0;
  for (std::size_t axis = first + dims; axis-- > first; position /= view.sizes[axis])
    offset += position % view.sizes[axis] * view.strides[axis];
  return offset;
}

Ints per_spatial_dim(const CallSite& site, const Value& x, const Ints& given,
                     std::string_view what) {
  if (x.rank() < 3 || x.rank() > 5)
    site.refuse("{} must be [batch, channels, 1 to 3 spatial dims...]", describe(x));
  const std::size_t dims = x.rank() - 2;
  if (given.size() != 1 && given.size() != dims) {
    site.refuse("the {} has {}, but {} has {}", what, counted(given.size(), "number"), describe(x),
                counted(dims, "spatial dim"));
  }
  return given.size() == dims ? given : Ints(dims, given[0]);
}

Ints padding_for(const CallSite& site, const Value& x, const Ints& given) {
  if (x.rank() > 2 && given.size() == 2 * (x.rank() - 2)) return given;
  const Ints each = per_spatial_dim(site, x, given, "padding");
  Ints both = each;
  both.insert(both.end(), each.begin(), each.end());
  return both;
}

namespace {

/// Rotates all axes but the first to the left.
Value rotated(const Value& x, std::size_t by) {
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 1 + static_cast<std::ptrdiff_t>(by), order.end());
  return permute(x, order);
}

}  // namespace

Value channels_last(const Value& x) { return rotated(x, 1); }
Value channels_first(const Value& x) { return rotated(x, x.rank() - 2); }

}  // namespace gradcut::ops
