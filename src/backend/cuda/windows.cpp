// Convolution and pooling, on contiguous operands. A convolution is an im2col GEMM, or is computed
// directly if its groups are too small for that.

#include <algorithm>

#include "backend/cuda/kernels.hpp"
#include "base/dtypes.hpp"
#include "ops/window.hpp"

namespace gradcut::backend::cuda {
namespace {

using ops::Geometry;

Sizes sizes_of(const Geometry::Triple& triple) { return Sizes(triple); }

/// From `place` and `tap`, declares `position` within one image and whether it is `inside`.
void find_position(KernelSource& kernel, const Geometry& geometry) {
  kernel.line("I position = 0; bool inside = true;");
  for (std::size_t d = 3 - geometry.dims; d < 3; ++d) {
    kernel.reach(geometry.lengths[d] + geometry.before[d] +
                 geometry.places[d] * geometry.stride[d] + geometry.taps[d] * geometry.dilation[d]);
    kernel.line("const I at{} = {} * {} - {} + {} * {};", d,
                coordinate_of("place", sizes_of(geometry.places), d), geometry.stride[d],
                geometry.before[d], coordinate_of("tap", sizes_of(geometry.taps), d),
                geometry.dilation[d]);
    kernel.line(
        "inside = inside && at{0} >= 0 && at{0} < {1}, position = inside ? position * {1} + at{0} "
        ": 0;",
        d, geometry.lengths[d]);
  }
}

/// Opens one block, which runs for each `position` in the window at `place`. A loop over the taps
/// can be unrolled, but a window that is larger than the image must skip its padding.
void loop_over_positions(KernelSource& kernel, const Geometry& geometry) {
  if (Geometry::count(geometry.taps) <= Geometry::count(geometry.lengths)) {
    kernel.line("for (I tap = 0; tap < {}; ++tap) {{", Geometry::count(geometry.taps));
    find_position(kernel, geometry);
    kernel.line("if (!inside) continue;");
    return;
  }
  Code position = "0";
  for (std::size_t d = 3 - geometry.dims; d < 3; ++d) {
    kernel.reach(geometry.lengths[d] + geometry.before[d] +
                 geometry.places[d] * geometry.stride[d] + geometry.taps[d] * geometry.dilation[d]);
    kernel.line("const I start{} = {} * {} - {};", d,
                coordinate_of("place", sizes_of(geometry.places), d), geometry.stride[d],
                geometry.before[d]);
    position = fmt::format("({}) * {} + at{}", position, geometry.lengths[d], d);
  }
  for (std::size_t d = 3 - geometry.dims; d < 3; ++d) {
    kernel.line(
        "for (I at{0} = start{0} < 0 ? (start{0} % {1} + {1}) % {1} : start{0}; at{0} < {2} && "
        "at{0} < start{0} + {3}; at{0} += {1})",
        d, geometry.dilation[d], geometry.lengths[d], geometry.taps[d] * geometry.dilation[d]);
  }
  kernel.line("{{ const I position = {};", position);
}

/// From `position` and `tap`, declares the `place` whose window has them, and whether there is one.
void find_place(KernelSource& kernel, const Geometry& geometry) {
  kernel.line("I place = 0; bool inside = true;");
  for (std::size_t d = 3 - geometry.dims; d < 3; ++d) {
    kernel.reach(geometry.lengths[d] + geometry.before[d] +
                 geometry.taps[d] * geometry.dilation[d]);
    kernel.line("const I at{} = {} + {} - {} * {};", d,
                coordinate_of("position", sizes_of(geometry.lengths), d), geometry.before[d],
                coordinate_of("tap", sizes_of(geometry.taps), d), geometry.dilation[d]);
    kernel.line(
        "inside = inside && at{0} >= 0 && at{0} % {1} == 0 && at{0} / {1} < {2}, place = inside ? "
        "place * {2} + at{0} / {1} : 0;",
        d, geometry.stride[d], geometry.places[d]);
  }
}

void name_coordinates(KernelSource& kernel, const char* position, const Sizes& sizes,
                      std::initializer_list<const char*> names) {
  for (std::size_t axis = 0; const char* name : names)
    kernel.line("const I {} = {};", name, coordinate_of(position, sizes, axis++));
}

/// The image is [n, position, g, c], the weights [tap, c, g, o] and the result [n, place, g, o].
class Convolution {
 public:
  Convolution(const CodegenStep& job, const Array& image, const Array& weights, const Array& result)
      : job_(job),
        geometry_(job.node.attributes, image.sizes(), result.sizes(), weights.sizes()),
        image_(image),
        weights_(weights),
        result_(result),
        images_(image.sizes()[0]),
        positions_(Geometry::count(geometry_.lengths)),
        places_(Geometry::count(geometry_.places)),
        taps_(Geometry::count(geometry_.taps)),
        channels_(weights.sizes()[geometry_.dims]),
        groups_(image.sizes().back() / channels_),
        outputs_(result.sizes().back() / groups_) {}

  void write() const {
    constexpr std::int64_t least_group = 16;
    const bool is_too_long =
        std::max({places_, taps_ * channels_ * groups_, groups_ * outputs_}) > INT32_MAX;
    if ((groups_ == 1 || channels_ * outputs_ >= least_group) && !is_byte_float(image_.dtype) &&
        !is_too_long) {
      write_products();
    } else if (job_.node.is(op::conv_weights)) {
      write_direct_weights();
    } else {
      write_direct();
    }
  }

 private:
  Code in_image() const {
    return fmt::format("((n * {} + position) * {} + g) * {} + c", positions_, groups_, channels_);
  }
  Code in_weights() const {
    return fmt::format("((tap * {} + c) * {} + g) * {} + o", channels_, groups_, outputs_);
  }
  Code in_result() const {
    return fmt::format("((n * {} + place) * {} + g) * {} + o", places_, groups_, outputs_);
  }

  void write_direct() const {
    const bool gives_image = job_.node.is(op::conv_image);
    KernelSource kernel;
    kernel.for_each(job_.out[0].count());
    if (gives_image) {
      name_coordinates(kernel, "i", {images_, positions_, groups_, channels_},
                       {"n", "position", "g", "c"});
    } else {
      name_coordinates(kernel, "i", {images_, places_, groups_, outputs_},
                       {"n", "place", "g", "o"});
    }
    kernel.line("{} total = 0;", working_type(image_.dtype));
    kernel.line("for (I tap = 0; tap < {}; ++tap) {{", taps_);
    (gives_image ? find_place : find_position)(kernel, geometry_);
    const Code factor =
        gives_image ? kernel.load(result_, in_result()) : kernel.load(image_, in_image());
    kernel.line("for (I {0} = 0; inside && {0} < {1}; ++{0}) total = {2}({3}, {4}, total);",
                gives_image ? "o" : "c", gives_image ? outputs_ : channels_,
                math("fma", image_.dtype), factor, kernel.load(weights_, in_weights()));
    kernel.line("}}");
    kernel.store(job_.out[0], "i", "total");
    job_.launches.add(kernel);
  }

  void write_direct_weights() const {
    const auto term = [&](KernelSource& kernel) {
      name_coordinates(kernel, "m", {taps_, channels_, groups_, outputs_}, {"tap", "c", "g", "o"});
      name_coordinates(kernel, "r", {images_, places_}, {"n", "place"});
      find_position(kernel, geometry_);
      kernel.line("if (!inside) continue;");
      const Code factor = kernel.load(image_, in_image());
      return factor + " * " + kernel.load(result_, in_result());
    };
    add_reduction(job_.launches, {weights_, images_ * places_, false, "Sum",
                                  working_type(image_.dtype), "0", term, "", image_.dtype});
  }

  /// im2col. `patches` is [n, place, g, tap, c].
  void im2col(const Array& image, const Array& patches, std::int64_t images) const {
    const Sizes sizes{images, places_, groups_, taps_, channels_};
    KernelSource kernel;
    kernel.for_each(sizes.count());
    name_coordinates(kernel, "i", sizes, {"n", "place", "g", "tap", "c"});
    find_position(kernel, geometry_);
    kernel.store_bits(patches, "i",
                      fmt::format("inside ? {} : 0", kernel.element(image, in_image())));
    job_.launches.add(kernel);
  }

  /// col2im. Each element of the image sums its own contributions, so no two threads write one
  /// place.
  void col2im(const Array& patches, const Array& image, std::int64_t images) const {
    const Sizes sizes{images, positions_, groups_, channels_};
    KernelSource kernel;
    kernel.for_each(sizes.count());
    name_coordinates(kernel, "i", sizes, {"n", "position", "g", "c"});
    kernel.line("{} total = 0;", working_type(image.dtype));
    kernel.line("for (I tap = 0; tap < {}; ++tap) {{", taps_);
    find_place(kernel, geometry_);
    kernel.line(
        "if (inside) total += {};",
        kernel.load(patches, fmt::format("(((n * {} + place) * {} + g) * {} + tap) * {} + c",
                                         places_, groups_, taps_, channels_)));
    kernel.line("}}");
    kernel.store(image, "i", "total");
    job_.launches.add(kernel);
  }

  /// Views an array as [group, rows, columns], where a row of memory holds a row of each group.
  Array by_group(const Array& array, std::int64_t rows, std::int64_t columns,
                 std::int64_t first_row = 0) const {
    return array.with({groups_, rows, columns}, {columns, groups_ * columns, 1},
                      first_row * groups_ * columns);
  }

  void write_products() const {
    // Images are taken in chunks whose im2col matrix stays in a large GPU's cache.
    constexpr std::int64_t most_elements = 1 << 24;
    const std::int64_t depth = taps_ * channels_;
    const std::int64_t chunk =
        std::clamp<std::int64_t>(most_elements / (places_ * groups_ * depth), 1, images_);
    const bool is_pointwise = taps_ == 1 && geometry_.places == geometry_.lengths &&
                              geometry_.before == Geometry::Triple{} &&
                              Geometry::count(geometry_.stride) == 1;
    const bool gives_image = job_.node.is(op::conv_image);
    const bool gives_weights = job_.node.is(op::conv_weights);
    // Results that are summed further after a GEMM stay in the working type.
    const DType wide = working(image_.dtype);
    const Array room = is_pointwise ? image_
                                    : job_.launches.temporary(gives_image ? wide : image_.dtype,
                                                              {chunk, places_, groups_, depth});
    const Array totals = gives_weights && chunk < images_ && wide != image_.dtype
                             ? job_.launches.temporary(wide, weights_.sizes())
                             : weights_;
    const auto transposed = [](const Array& matrix) {
      return Array{matrix.operand, matrix.dtype, permuted(matrix.layout, Ints{0, 2, 1})};
    };
    for (std::int64_t first = 0; first < images_; first += chunk) {
      const std::int64_t images = std::min(chunk, images_ - first);
      const Array image = by_group(image_, images * positions_, channels_, first * positions_);
      const Array patches = is_pointwise ? image : by_group(room, images * places_, depth);
      const Array weights = by_group(totals, depth, outputs_);
      const Array result = by_group(result_, images * places_, outputs_, first * places_);
      if (!is_pointwise && !gives_image) im2col(image, patches, images);
      if (gives_image) {
        job_.launches.add(Gemm{result, transposed(weights), patches, job_.tf32});
      } else {
        job_.launches.add(gives_weights
                              ? Gemm{transposed(patches), result, weights, job_.tf32, first > 0}
                              : Gemm{patches, weights, result, job_.tf32});
      }
      if (!is_pointwise && gives_image) col2im(patches, image, images);
    }
    if (totals.dtype != weights_.dtype) add_copy(job_.launches, totals, weights_);
  }

  const CodegenStep& job_;
  Geometry geometry_;
  const Array& image_;
  const Array& weights_;
  const Array& result_;
  std::int64_t images_, positions_, places_, taps_;
  /// `channels_` and `outputs_` count the input and output channels of one group.
  std::int64_t channels_, groups_, outputs_;
};

}  // namespace

void write_conv(const CodegenStep& job) {
  const Array& out = job.out[0];
  if (job.in[0].count() == 0 || job.in[1].count() == 0) {
    KernelSource kernel;
    kernel.for_each(out.count());
    kernel.store(out, "i", "0");
    job.launches.add(kernel);
  } else if (job.node.is(op::conv_image)) {
    Convolution(job, out, job.in[1], job.in[0]).write();
  } else {
    (job.node.is(op::conv) ? Convolution(job, job.in[0], job.in[1], out)
                           : Convolution(job, job.in[0], out, job.in[1]))
        .write();
  }
}

void write_max_pool(const CodegenStep& job) {
  const Array& x = job.in[0];
  const Array& out = job.out[0];
  const Geometry geometry(job.node.attributes, x.sizes(), out.sizes(),
                          Sizes(job.get<attr::MaxPool>().window));
  const std::int64_t channels = x.sizes().back();
  KernelSource kernel;
  kernel.for_each(out.count());
  name_coordinates(kernel, "i", {x.sizes()[0], Geometry::count(geometry.places), channels},
                   {"n", "place", "c"});
  kernel.line("{} best = 0; I winner = -1;", working_type(x.dtype));
  loop_over_positions(kernel, geometry);
  kernel.line("const auto element = {};",
              kernel.load(x, fmt::format("(n * {} + position) * {} + c",
                                         Geometry::count(geometry.lengths), channels)));
  kernel.line(
      "if (winner < 0 || (!(element <= best) && best == best)) best = element, winner = position;");
  kernel.line("}}");
  kernel.store(out, "i", "best");
  kernel.store(job.out[1], "i", "winner");
  job.launches.add(kernel);
}

}  // namespace gradcut::backend::cuda
