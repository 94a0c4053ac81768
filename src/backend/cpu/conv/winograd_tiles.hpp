// The target of a 3 x 3 convolution, cut into the square tiles of Winograd's method.
#pragma once

#include <array>
#include <optional>

#include "backend/cpu/conv/im2col.hpp"
#include "backend/cpu/simd/winograd.hpp"

namespace gradcut::backend::cpu {

class WinogradTiles {
 public:
  using Index = std::int64_t;

  /// Picks the tile size that should be fastest, from the shapes alone. Returns nothing if im2col
  /// should be faster.
  static std::optional<WinogradTiles> choose(const WindowScan& scan, Index source_pixel,
                                             Index target_pixel, const Machine& machine);

  Index in_image() const { return down_ * across_; }
  Index count() const { return images_ * in_image(); }
  /// The stride between the matrices of two Winograd points, each of `floats` elements. An odd
  /// number of cache lines avoids cache set conflicts between them.
  static Index plane(Index floats) { return (floats + 31) / 32 * 32 + 16; }

  /// Pointers to a tile's pixels, row by row. Pixels outside the image point at `spare`.
  std::array<const float*, 36> source_pixels(Index tile, const float* source,
                                             const float* spare) const;
  std::array<float*, 36> target_pixels(Index tile, float* target, float* spare) const;

  const WinogradTransforms<float>* transforms;
  Index source_pixel;
  Index target_pixel;
  double nanoseconds = 0;

 private:
  WinogradTiles(const WindowScan& scan, const WinogradTransforms<float>& chosen,
                Index source_channels, Index target_channels, const Machine& machine);

  /// Where the first tile begins in an image, and the image's size.
  struct Frame {
    Index top;
    Index left;
    Index height;
    Index width;
  };
  template <class Float>
  std::array<Float*, 36> pixels(Index tile, const Frame& frame, Index side, Index pixel,
                                Float* first, Float* spare) const;

  Index images_;
  Index down_;
  Index across_;
  Frame source_;
  Frame target_;
};

}  // namespace gradcut::backend::cpu
