// Convolutions and pools.

#include <algorithm>

#include "onnx/import/call.hpp"
#include "onnx/import/window.hpp"
#include "ops/call_site.hpp"

namespace gradcut::onnx {
namespace {

Values conv_transposed(Call& call) {
  const Value x = call[0];
  WindowAttributes given(call, x, call[1]);
  Ints extra = call.integers("output_padding", Ints(given.dims));
  Ints wanted = call.integers("output_shape", Ints());
  if (wanted.size() == x.rank()) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (extra.size() != given.dims || (!wanted.empty() && wanted.size() != given.dims))
    fail("its output_padding and output_shape must have {}", counted(given.dims, "number"));
  for (std::size_t d = 0; d < given.dims && (!wanted.empty() || given.auto_pad.starts_with("SAME"));
       ++d) {
    const Dim length = x.dim(static_cast<std::int64_t>(d) + 2) * given.stride[d];
    const std::int64_t total = number_of(length - given.stride[d] + extra[d] + given.span(d) -
                                         (wanted.empty() ? length : Dim(wanted[d])));
    const std::int64_t cut = std::max<std::int64_t>(total, 0);
    given.padding[d] = given.auto_pad == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    given.padding[given.dims + d] = cut - given.padding[d];
    // ONNX Runtime lengthens the result to an `output_shape`, but not for `auto_pad`.
    if (!wanted.empty()) extra[d] += cut - total;
  }
  return {conv_transpose(
      x, call[1], call.optional(2),
      {given.stride, given.padding, given.dilation, call.integer("group", 1), extra})};
}

PoolOptions pool_options(const Call& call, const WindowAttributes& given) {
  return {given.stride, given.padding, given.dilation, call.flag("ceil_mode")};
}

Values max_pooling(Call& call) {
  Value x = call[0];
  WindowAttributes given(call, x, {});
  given.pad_automatically(
      x, call.wants(1) || !is_float(x.dtype()) ? std::nullopt : std::optional(-infinity));
  const bool is_column_major = call.flag("storage_order");
  auto [values, positions] = max_pool_with_indices(x, given.window, pool_options(call, given));
  if (!call.wants(1)) return {values};
  Value plane = cast(1, i64);
  Value place = cast(0, i64);
  Value rest = positions;
  for (auto axis = static_cast<std::int64_t>(x.rank()); axis-- > 2;
       rest = floor_div(rest, size(x, {axis}))) {
    const Value length = size(call[0], {axis});
    const Value at = rest % size(x, {axis}) + given.skipped[axis - 2];
    place = is_column_major ? place * length + at : place + at * plane;
    plane *= length;
  }
  const Value channel =
      along(arange_like(x, 0), 0, x.rank()) * size(x, {1}) + along(arange_like(x, 1), 1, x.rank());
  return {values, channel * plane + place};
}

Value averaged(const Call& call, Value x, bool counts_padding) {
  WindowAttributes given(call, x, {});
  given.pad_automatically(x, counts_padding ? std::optional(0.0) : std::nullopt);
  PoolOptions options = pool_options(call, given);
  options.count_padding = counts_padding;
  return avg_pool(x, given.window, options);
}

Values average_pooling(Call& call) {
  const Value x = call[0];
  const bool counts_padding = call.flag("count_include_pad");
  if (counts_padding || WindowAttributes(call, x, {}).has_static_padding(x))
    return {averaged(call, x, counts_padding)};
  // Symbolic padding is added as zeros, and dividing by the pooled ones then corrects for them.
  return {averaged(call, x, true) / averaged(call, ones_like(sum(x, {0, 1}, true)), true)};
}

/// The p-th root of a sum of p-th powers, with a zero gradient at zero.
Value root(const Value& total, std::int64_t p) {
  return where(total == 0, 0, pow(where(total == 0, 1, total), 1.0 / static_cast<double>(p)));
}

Values lp_pooling(Call& call) {
  const std::int64_t p = call.integer("p", 2);
  // High powers of ordinary numbers leave the range of float32.
  Value x = pow(abs(p > 4 ? cast(call[0], f64) : call[0]), p);
  WindowAttributes given(call, x, {});
  given.pad_automatically(x, 0);
  for (std::size_t d = 0; pool_options(call, given).ceil_mode && d < given.dims; ++d) {
    std::int64_t& after = given.padding[given.dims + d];
    after = std::min(after + given.stride[d], given.span(d)) - 1;
  }
  const Value mean = avg_pool(x, given.window, {given.stride, given.padding, given.dilation});
  return {cast(root(mean * Sizes(given.window).count(), p), call[0].dtype())};
}

Ints spatial_axes(const Value& x) {
  if (x.rank() < 3) fail("{} has no spatial dims", gradcut::to_string(x.type()));
  Ints axes = all_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + 2);
  return axes;
}

/// The elements are divided by the largest one, which keeps every power in range.
Values global_lp_pooling(Call& call) {
  const std::int64_t p = call.integer("p", 2);
  const Ints axes = spatial_axes(call[0]);
  const Value sizes = abs(call[0]);
  const Value largest = stop_gradient(max(sizes, axes, true));
  const Value unit = where((largest > 0) & (largest < infinity), largest, 1);
  return {root(sum(pow(sizes / unit, p), axes, true), p) * unit};
}

/// The indices are flat positions in the whole result, even if `output_shape` gives its shape.
Values max_unpooling(Call& call) {
  const Value x = call[0];
  const WindowAttributes given(call, x, {});
  Shape shape = x.shape();
  for (std::size_t d = 0; d < given.dims; ++d)
    shape[d + 2] = (shape[d + 2] - 1) * given.stride[d] + given.window[d] - given.padding[d] -
                   given.padding[given.dims + d];
  if (call.has(2)) shape = call.dims(2);
  if (shape.size() != x.rank()) fail("its output shape must have {} dims", x.rank());
  return {reshape(
      scatter(filled({element_count(shape)}, 0, x.dtype()), flatten(call[1]), flatten(x), 0),
      shape)};
}

/// Adds each element of the columns to its pixel. Elements in the padding go to one spare pixel.
Values col_to_image(Call& call) {
  const Shape image = call.dims(1);
  const Sizes block(call.known_ints(2));
  const std::size_t dims = block.size();
  const Ints stride = call.integers("strides", Ints(dims, 1));
  const Ints padding = call.integers("pads", Ints(2 * dims));
  const Ints dilation = call.integers("dilations", Ints(dims, 1));
  if (dims == 0 || image.size() != dims || stride.size() != dims || dilation.size() != dims ||
      padding.size() != 2 * dims)
    fail("its shapes, strides, dilations and pads differ in length");
  if (std::ranges::min(block) < 1 || std::ranges::min(stride) < 1 || std::ranges::min(dilation) < 1)
    fail("its block shape, strides and dilations must be 1 or more");
  // `pixels` and `is_inside` have the shape [taps..., places...].
  Value pixels = cast(0, i64);
  Value is_inside = constant(scalar(true));
  Shape places;
  for (std::size_t d = 0; d < dims; ++d) {
    const Dim span = (Dim(block[d]) - 1) * dilation[d] + 1;
    places.push_back((image[d] + padding[d] + padding[dims + d] - span) / stride[d] + 1);
    const auto axis = static_cast<std::int64_t>(d);
    const Value at = along(arange(block[d]), axis, 2 * dims) * dilation[d] +
                     along(arange(places[d]), axis, dims) * stride[d] - padding[d];
    pixels = pixels * image[d] + at;
    is_inside &= (at >= 0) & (at < image[d]);
  }
  const Dim count = element_count(image);
  const Value columns =
      unflatten(with_dim(call[0], 2, element_count(places)), 1, {-1, block.count()});
  const Value sums =
      ops::emit(op::index_add,
                {filled({columns.dim(0), columns.dim(1), count + 1}, 0, columns.dtype()),
                 flatten(where(is_inside, pixels, count)), flatten(columns, 2)},
                {.axis = 2});
  return {unflatten(slice(sums, 2, 0, count), 2, image)};
}

Values causal_conv(Call& call) {
  const Value x = call[0];
  const std::int64_t dilation = call.integer("dilation", 1);
  const Dim history = (call[1].dim(2) - 1) * dilation;
  const Value whole = call.has(3) ? concat({call[3], x}, 2) : pad(x, 2, history, 0);
  const Value y = conv(whole, call[1], call.optional(2),
                       {.dilation = {dilation}, .groups = number_of(call[1].dim(0))});
  return {call.choice("activation", {"none", "silu", "swish"}) == "none" ? y : silu(y),
          with_dim(slice(whole, 2, x.dim(2), to_end), 2, history)};
}

}  // namespace

void add_windows(Operators& table) {
  table.push_back(
      {"Conv", 3,
       [](Call& call) -> Values { return {convolve(call, call[0], call[1], call.optional(2))}; },
       Operator::plain, "1 to 3 spatial dims"});
  table.push_back({"ConvTranspose", 3, conv_transposed, Operator::plain, "1 to 3 spatial dims"});
  table.push_back({"CausalConvWithState", 4, causal_conv, Operator::widens});
  table.push_back({"Col2Im", 3, col_to_image, Operator::widens});
  table.push_back({"MaxPool", 1, max_pooling, Operator::plain, "1 to 3 spatial dims"});
  table.push_back({"AveragePool", 1, average_pooling, Operator::widens, "1 to 3 spatial dims"});
  table.push_back({"LpPool", 1, lp_pooling, Operator::widens, "1 to 3 spatial dims"});
  table.push_back({"MaxUnpool", 3, max_unpooling});
  table.push_back({"GlobalAveragePool", 1, [](Call& call) -> Values {
                     return {mean(call[0], spatial_axes(call[0]), true)};
                   }});
  table.push_back({"GlobalMaxPool", 1, [](Call& call) -> Values {
                     return {max(call[0], spatial_axes(call[0]), true)};
                   }});
  table.push_back({"GlobalLpPool", 1, global_lp_pooling, Operator::widens});
}

}  // namespace gradcut::onnx
