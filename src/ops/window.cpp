#include "ops/window.hpp"

#include <algorithm>

namespace gradcut::ops {

Window::Window(const Attributes& attributes)
    : stride(attributes.get<Ints>("stride")),
      padding(attributes.get<Ints>("padding")),
      dilation(attributes.get<Ints>("dilation")) {}

void Window::check(std::size_t dims) const {
  constexpr std::int64_t largest = 1 << 30;
  const auto require = [&](const Ints& list, std::string_view name, std::int64_t least) {
    if (list.size() != dims ||
        std::ranges::any_of(list, [&](std::int64_t n) { return n < least || n > largest; })) {
      fail("the {} must have {}, each from {} to {}", name, counted(dims, "number"), least,
           largest);
    }
  };
  require(stride, "stride", 1);
  require(padding, "padding", 0);
  require(dilation, "dilation", 1);
}

Dim Window::places(std::size_t dim, const Dim& length, const Dim& size) const {
  const Dim room = length + 2 * padding[dim] - ((size - 1) * dilation[dim] + 1);
  if (size.is_static() && (size.size() < 1 || (room.is_static() && room.size() < 0))) {
    fail("a window of {} does not fit in spatial dim {}, which has {} elements", to_string(size),
         dim, to_string(length));
  }
  return room / stride[dim] + 1;
}

Ints per_spatial_dim(const Site& site, const Value& x, const Ints& given, std::string_view what) {
  if (x.rank() < 3) site.refuse("{} must be [batch, channels, spatial dims...]", describe(x));
  const std::size_t dims = x.rank() - 2;
  if (given.size() != 1 && given.size() != dims) {
    site.refuse("the {} has {}, but {} has {}", what, counted(given.size(), "number"), describe(x),
                counted(dims, "spatial dim"));
  }
  return given.size() == dims ? given : Ints(dims, given[0]);
}

}  // namespace gradcut::ops
