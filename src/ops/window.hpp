// A window that slides over 1 to 3 spatial dims. The ops take their channels last, as
// [batch, spatial dims..., channels], where kernels are fastest. The functions that emit them
// transpose, and a pass cancels the transposes between one layer and the next.
#pragma once

#include <array>
#include <utility>

#include "gradcut/op_def.hpp"
#include "ops/call_site.hpp"

namespace gradcut::ops {

/// The attributes `stride` and `dilation`, with an entry for each spatial dim, and `padding`, which
/// lists the padding before each dim and then the padding after. Padding after a dim may be
/// negative.
struct Window : attr::Window {
  explicit Window(const Attributes& attributes)
      : attr::Window(attr::get<attr::Window>(attributes)) {}

  /// Throws unless the attributes suit a value of this rank.
  void check(std::size_t rank) const;
  /// The number of window positions (places) for a window of `size` along a spatial dim of
  /// `length`.
  Dim places(std::size_t dim, const Dim& length, const Dim& size) const;
  /// The smallest input length that gives this number of places.
  Dim length_for(std::size_t dim, const Dim& places, const Dim& size) const;
};

/// A sliding window's geometry, for kernels. A place is a position of the window, and a tap is an
/// element of it. Missing spatial dims have size 1.
struct Geometry {
  using Triple = std::array<std::int64_t, 3>;

  /// `image` and `result` have a batch first and channels last; `window` starts with the taps.
  Geometry(const Attributes& attributes, const Sizes& image, const Sizes& result,
           const Sizes& window);

  static std::int64_t count(const Triple& sizes) { return sizes[0] * sizes[1] * sizes[2]; }
  static Triple unravel(std::int64_t position, const Triple& sizes) {
    return {position / sizes[2] / sizes[1], position / sizes[2] % sizes[1], position % sizes[2]};
  }
  /// The first tap and the end of the taps that fall inside the image, at a place along one dim.
  std::pair<std::int64_t, std::int64_t> taps_inside(std::size_t d, std::int64_t place) const;
  /// Calls `visit(tap, position)`, both in row-major order, for each tap that falls inside the
  /// image. The taps in the padding cost no time.
  template <class Visit>
  void for_each_tap(const Triple& place, const Visit& visit) const {
    const std::array inside{taps_inside(0, place[0]), taps_inside(1, place[1]),
                            taps_inside(2, place[2])};
    const auto at = [&](std::size_t d, std::int64_t tap) {
      return place[d] * stride[d] - before[d] + tap * dilation[d];
    };
    for (std::int64_t i = inside[0].first; i < inside[0].second; ++i) {
      for (std::int64_t j = inside[1].first; j < inside[1].second; ++j) {
        for (std::int64_t k = inside[2].first; k < inside[2].second; ++k)
          visit((i * taps[1] + j) * taps[2] + k,
                (at(0, i) * lengths[1] + at(1, j)) * lengths[2] + at(2, k));
      }
    }
  }
  /// The offset of a position within one image of a view whose spatial dims start at `first`.
  std::int64_t offset(const View& view, std::size_t first, std::int64_t position) const;

  std::size_t dims;
  Triple lengths{1, 1, 1};
  Triple places{1, 1, 1};
  Triple taps{1, 1, 1};
  Triple stride{1, 1, 1};
  Triple dilation{1, 1, 1};
  Triple before{0, 0, 0};
};

/// Expands `given`, which may have a single entry, to one entry for each spatial dim of `x`.
Ints per_spatial_dim(const CallSite& site, const Value& x, const Ints& given,
                     std::string_view what);
/// Expands a padding list to two entries for each spatial dim of `x`: before and after.
Ints padding_for(const CallSite& site, const Value& x, const Ints& given);

Value channels_last(const Value& x);
Value channels_first(const Value& x);

}  // namespace gradcut::ops
