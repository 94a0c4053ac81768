#include "backend/cpu/conv/im2col.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/memory_limit.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;
using ops::Geometry;

/// Copies runs in pieces of `Piece` floats. The last piece of a run overlaps the one before.
template <Index Piece>
void copy_in_pieces(const float* from, Index from_step, Index length, Index count, float* to,
                    Index to_step) {
  const Index last = length - Piece;
  for (; count > 0; --count, from += from_step, to += to_step) {
    for (Index i = 0; i < last; i += Piece) std::memcpy(to + i, from + i, Piece * sizeof(float));
    std::memcpy(to + last, from + last, Piece * sizeof(float));
  }
}

/// Copies `count` runs. Short ones are copied inline, since calling memcpy would cost more than
/// copying a few channels.
inline void copy_runs(const float* from, Index from_step, Index length, Index count, float* to,
                      Index to_step) {
  if (length >= 64) {
    for (Index i = 0; i < count; ++i)
      std::memcpy(to + i * to_step, from + i * from_step, length * sizeof(float));
  } else if (length >= 8) {
    copy_in_pieces<8>(from, from_step, length, count, to, to_step);
  } else if (length >= 4) {
    copy_in_pieces<4>(from, from_step, length, count, to, to_step);
  } else if (length >= 2) {
    copy_in_pieces<2>(from, from_step, length, count, to, to_step);
  } else {
    copy_in_pieces<1>(from, from_step, length, count, to, to_step);
  }
}

}  // namespace

bool is_mostly_padding(const Geometry& geometry, bool is_backward) {
  // The plain kernels are up to about this many times slower for each multiplication.
  constexpr double plain_cost = 1024;
  double waste = 1;
  for (std::size_t d = 0; d < 3; ++d) {
    const auto steps_across = [&](Index step) {
      return static_cast<double>(ceil_div(geometry.lengths[d], step));
    };
    const auto places = static_cast<double>(geometry.places[d]);
    const auto taps = static_cast<double>(geometry.taps[d]);
    // The image's size bounds both a place's taps inside it and the places at which a tap is
    // inside.
    const double useful = std::min({places * taps, places * steps_across(geometry.dilation[d]),
                                    taps * steps_across(geometry.stride[d])});
    const double swept = (is_backward ? steps_across(geometry.stride[d]) : places) * taps;
    waste *= swept / std::max(useful, 1.0);
  }
  return waste > plain_cost;
}

WindowScan forward_scan(const Geometry& geometry, Index images) {
  WindowScan scan{images, geometry.places, geometry.lengths, geometry.stride, geometry.places};
  // With padding, a pool's window can be far larger than any tensor. The backward pass holds three
  // tables of taps.
  require_memory(
      checked_mul<std::size_t>(Geometry::count(geometry.taps), 3 * sizeof(WindowScan::Tap)));
  scan.taps.reserve(Geometry::count(geometry.taps));
  for (Index number = 0; number < Geometry::count(geometry.taps); ++number) {
    Geometry::Triple shift = Geometry::unravel(number, geometry.taps);
    for (std::size_t d = 0; d < 3; ++d)
      shift[d] = shift[d] * geometry.dilation[d] - geometry.before[d];
    scan.taps.push_back({shift, number});
  }
  return scan;
}

std::vector<WindowScan> backward_scans(const Geometry& geometry, Index images) {
  Geometry::Triple remainders;
  for (std::size_t d = 0; d < 3; ++d)
    remainders[d] = std::min(geometry.stride[d], geometry.lengths[d]);
  std::vector<WindowScan::Tap> taps = forward_scan(geometry, images).taps;
  std::ranges::reverse(taps);
  require_memory(checked_mul<std::size_t>(Geometry::count(remainders), 2 * sizeof(WindowScan)));
  std::vector<WindowScan> scans;
  for (Index index = 0; index < Geometry::count(remainders); ++index) {
    const Geometry::Triple start = Geometry::unravel(index, remainders);
    WindowScan scan{images,          {},   geometry.places, {1, 1, 1}, geometry.lengths,
                    geometry.stride, start};
    for (std::size_t d = 0; d < 3; ++d)
      scan.places[d] = ceil_div(geometry.lengths[d] - start[d], geometry.stride[d]);
    scans.push_back(std::move(scan));
  }
  // Each tap reaches the places of one remainder.
  for (WindowScan::Tap tap : taps) {
    Index index = 0;
    bool reaches = true;
    for (std::size_t d = 0; d < 3; ++d) {
      const Index stride = geometry.stride[d];
      const Index start = (tap.shift[d] % stride + stride) % stride;
      reaches &= start < remainders[d];
      index = reaches ? index * remainders[d] + start : 0;
      tap.shift[d] = (start - tap.shift[d]) / stride;
    }
    if (reaches) scans[index].taps.push_back(tap);
  }
  return scans;
}

Im2col::Im2col(const WindowScan& scan, Index pixel, Index channels, Index first_column,
               Index columns)
    : pixel_(pixel), first_column_(first_column), columns_(columns) {
  for (Index column = first_column; column < first_column + columns;
       column += runs_.back().length) {
    Run run{column / channels, column % channels, 0, 0};
    run.length = std::min(channels - run.channel, first_column + columns - column);
    run.offset = scan.distance(scan.taps[0], scan.taps[run.tap]) * pixel + run.channel;
    runs_.push_back(run);
    if (!merged_.empty() && merged_.back().offset + merged_.back().length == run.offset) {
      merged_.back().length += run.length;
    } else {
      merged_.push_back(run);
    }
  }
}

void Im2col::gather(const WindowScan& scan, const float* source, Index first_row, Index rows,
                    float* to) const {
  const Index step = scan.source_step[2] * pixel_;
  scan.for_each_stretch(
      first_row, first_row + rows,
      [&](Index /*row*/, const WindowScan::Place& place, Index count, Index corner) {
        const float* const image = source + scan.first_position(place) * pixel_;
        if (corner >= 0) {
          float* column = to;
          for (const Run& run : merged_) {
            copy_runs(image + corner * pixel_ + run.offset, step, run.length, count, column,
                      columns_);
            column += run.length;
          }
          to += count * columns_;
          return;
        }
        for (const Run& run : runs_) {
          if (const Index position = scan.source_position(place, scan.taps[run.tap]);
              position >= 0) {
            copy_runs(image + position * pixel_ + run.channel, 0, run.length, 1, to, 0);
          } else {
            std::fill_n(to, run.length, 0.0F);
          }
          to += run.length;
        }
      });
}

std::vector<Im2col> split_im2col(const WindowScan& scan, Index pixel, Index channels,
                                 Index widest) {
  const Index columns = std::ssize(scan.taps) * channels;
  std::vector<Im2col> patches;
  if (columns == 0) return patches;
  const Index width =
      std::min(round_up<Index>(ceil_div(columns, ceil_div(columns, widest)), 12), widest);
  for (Index first = 0; first < columns; first += width)
    patches.emplace_back(scan, pixel, channels, first, std::min(width, columns - first));
  return patches;
}

}  // namespace gradcut::backend::cpu
