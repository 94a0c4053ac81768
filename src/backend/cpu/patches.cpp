#include "backend/cpu/patches.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"

namespace gradcut::backend::cpu {
namespace {

using Index = std::int64_t;
using ops::Geometry;

/// A call of memcpy would cost more than a few channels do.
inline void copy_run(const float* from, Index length, float* to) {
  constexpr Index quad = 4;
  if (length > 4 * quad) {
    std::memcpy(to, from, length * sizeof(float));
  } else if (length >= quad) {
    for (Index i = 0; i < length; i += quad) {
      const Index at = std::min(i, length - quad);
      std::memcpy(to + at, from + at, quad * sizeof(float));
    }
  } else {
    to[0] = from[0];
    to[length / 2] = from[length / 2];
    to[length - 1] = from[length - 1];
  }
}

}  // namespace

Sweep forward_sweep(const Geometry& geometry, Index images) {
  Sweep sweep{images, geometry.places, geometry.lengths, geometry.stride, geometry.places};
  for (Index number = 0; number < Geometry::count(geometry.taps); ++number) {
    Geometry::Triple shift = Geometry::unravel(number, geometry.taps);
    for (std::size_t d = 0; d < 3; ++d)
      shift[d] = shift[d] * geometry.dilation[d] - geometry.before[d];
    sweep.taps.push_back({shift, number});
  }
  return sweep;
}

std::vector<Sweep> backward_sweeps(const Geometry& geometry, Index images) {
  Geometry::Triple remainders;
  for (std::size_t d = 0; d < 3; ++d)
    remainders[d] = std::min(geometry.stride[d], geometry.lengths[d]);
  std::vector<Sweep::Tap> taps = forward_sweep(geometry, images).taps;
  std::ranges::reverse(taps);
  std::vector<Sweep> sweeps;
  for (Index index = 0; index < Geometry::count(remainders); ++index) {
    const Geometry::Triple start = Geometry::unravel(index, remainders);
    Sweep sweep{images, {}, geometry.places, {1, 1, 1}, geometry.lengths, geometry.stride, start};
    for (std::size_t d = 0; d < 3; ++d)
      sweep.places[d] = ceil_div(geometry.lengths[d] - start[d], geometry.stride[d]);
    for (Sweep::Tap tap : taps) {
      bool reaches = true;
      for (std::size_t d = 0; d < 3; ++d) {
        reaches &= (start[d] - tap.shift[d]) % geometry.stride[d] == 0;
        tap.shift[d] = (start[d] - tap.shift[d]) / geometry.stride[d];
      }
      if (reaches) sweep.taps.push_back(tap);
    }
    sweeps.push_back(std::move(sweep));
  }
  return sweeps;
}

Patches::Patches(const Sweep& sweep, Index pixel, Index channels, Index first_column, Index columns)
    : pixel_(pixel), first_column_(first_column), columns_(columns) {
  for (Index column = first_column; column < first_column + columns;
       column += runs_.back().length) {
    Run run{column / channels, column % channels, 0, 0};
    run.length = std::min(channels - run.channel, first_column + columns - column);
    for (std::size_t d = 0; d < 3; ++d)
      run.offset =
          run.offset * sweep.source[d] + sweep.taps[run.tap].shift[d] - sweep.taps[0].shift[d];
    run.offset = run.offset * pixel + run.channel;
    runs_.push_back(run);
    if (!merged_.empty() && merged_.back().offset + merged_.back().length == run.offset) {
      merged_.back().length += run.length;
    } else {
      merged_.push_back(run);
    }
  }
}

void Patches::gather(const Sweep& sweep, const float* source, Index first_row, Index rows,
                     float* to) const {
  sweep.for_each_row(first_row, first_row + rows, [&](Index /*row*/, const Sweep::Place& place) {
    const float* const image = source + sweep.first_position(place) * pixel_;
    // The first and last taps are the window's corners.
    const Index corner = sweep.source_position(place, sweep.taps.front());
    if (corner >= 0 && sweep.source_position(place, sweep.taps.back()) >= 0) {
      for (const Run& run : merged_) {
        copy_run(image + corner * pixel_ + run.offset, run.length, to);
        to += run.length;
      }
      return;
    }
    for (const Run& run : runs_) {
      if (const Index position = sweep.source_position(place, sweep.taps[run.tap]); position >= 0) {
        copy_run(image + position * pixel_ + run.channel, run.length, to);
      } else {
        std::fill_n(to, run.length, 0.0F);
      }
      to += run.length;
    }
  });
}

std::vector<Patches> cut_patches(const Sweep& sweep, Index pixel, Index channels, Index widest) {
  const Index columns = std::ssize(sweep.taps) * channels;
  std::vector<Patches> patches;
  if (columns == 0) return patches;
  const Index width =
      std::min(round_up<Index>(ceil_div(columns, ceil_div(columns, widest)), 12), widest);
  for (Index first = 0; first < columns; first += width)
    patches.emplace_back(sweep, pixel, channels, first, std::min(width, columns - first));
  return patches;
}

}  // namespace gradcut::backend::cpu
