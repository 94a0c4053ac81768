#include "backend/cpu/conv/winograd_tiles.hpp"

#include "backend/cpu/simd/gemm.hpp"
#include "base/arithmetic.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;

/// With this many channels, every transform fills a vector.
constexpr Index least_channels = 16;

bool is_three_by_three(const WindowScan& scan) {
  constexpr WindowScan::Triple ones{1, 1, 1};
  if (scan.taps.size() != 9 || scan.source_step != ones || scan.target_step != ones ||
      scan.source[0] != 1 || scan.target[0] != 1)
    return false;
  const WindowScan::Triple& corner = scan.taps[0].shift;
  for (Index tap = 0; tap < 9; ++tap) {
    if (scan.taps[tap].shift != WindowScan::Triple{0, corner[1] + tap / 3, corner[2] + tap % 3})
      return false;
  }
  return true;
}

/// The time to write `floats` weights and read them back, which is longer once they outgrow L3.
double weights_nanoseconds(Index floats, const Machine& machine) {
  const auto bytes = static_cast<std::size_t>(floats) * sizeof(float);
  return static_cast<double>(floats) * (bytes > machine.l3_bytes / 2 ? 0.7 : 0.35);
}

double products_nanoseconds(double count, const Machine& machine) {
  return count * 0.18 / static_cast<double>(gemm_kernels<float>(machine.isa).lanes);
}

}  // namespace

WinogradTiles::WinogradTiles(const WindowScan& scan, const WinogradTransforms<float>& chosen,
                             Index source_channels, Index target_channels, const Machine& machine)
    : transforms(&chosen),
      source_pixel(source_channels),
      target_pixel(target_channels),
      images_(scan.images),
      down_(ceil_div(scan.target[1], chosen.m)),
      across_(ceil_div(scan.target[2], chosen.m)),
      source_{scan.taps[0].shift[1], scan.taps[0].shift[2], scan.source[1], scan.source[2]},
      target_{0, 0, scan.target[1], scan.target[2]} {
  // Transforming a number costs about as much as this many products.
  constexpr Index transform = 12;
  const Index pairs = source_pixel * target_pixel;
  nanoseconds = products_nanoseconds(
                    1.1 * static_cast<double>(count() * chosen.points()) *
                        static_cast<double>(pairs + transform * (source_pixel + target_pixel)),
                    machine) +
                weights_nanoseconds(chosen.points() * pairs, machine);
}

std::optional<WinogradTiles> WinogradTiles::choose(const WindowScan& scan, Index source_pixel,
                                                   Index target_pixel, const Machine& machine) {
  if (!machine.paths.winograd || !is_three_by_three(scan) ||
      std::min(source_pixel, target_pixel) < least_channels)
    return std::nullopt;
  const Index weights = 9 * source_pixel * target_pixel;
  double least = products_nanoseconds(
                     static_cast<double>(scan.rows()) * static_cast<double>(weights), machine) +
                 weights_nanoseconds(weights, machine);
  std::optional<WinogradTiles> best;
  for (const WinogradTransforms<float>& transforms : winograd_transforms<float>(machine.isa)) {
    const WinogradTiles tiles(scan, transforms, source_pixel, target_pixel, machine);
    if (tiles.nanoseconds >= least) continue;
    least = tiles.nanoseconds;
    best = tiles;
  }
  return best;
}

template <class Float>
std::array<Float*, 36> WinogradTiles::pixels(Index tile, const Frame& frame, Index side,
                                             Index pixel, Float* first, Float* spare) const {
  const Index image = tile / in_image();
  const Index within = tile - image * in_image();
  const Index top = frame.top + within / across_ * transforms->m;
  const Index left = frame.left + within % across_ * transforms->m;
  std::array<Float*, 36> found;
  Float** next = found.data();
  for (Index y = top; y < top + side; ++y) {
    const Index width = y >= 0 && y < frame.height ? frame.width : 0;
    const Index row = (image * frame.height + y) * frame.width;
    for (Index x = left; x < left + side; ++x)
      *next++ = x >= 0 && x < width ? first + (row + x) * pixel : spare;
  }
  return found;
}

std::array<const float*, 36> WinogradTiles::source_pixels(Index tile, const float* source,
                                                          const float* spare) const {
  return pixels(tile, source_, transforms->m + 2, source_pixel, source, spare);
}

std::array<float*, 36> WinogradTiles::target_pixels(Index tile, float* target, float* spare) const {
  return pixels(tile, target_, transforms->m, target_pixel, target, spare);
}

}  // namespace gradcut::backend::cpu
