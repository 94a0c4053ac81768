// Convolution. One sum of products ties together an image [batch, spatial..., channels], weights
// [window..., channels / groups, outputs] and a result [batch, places..., outputs]. There is an op
// that gives each of the three from the other two, so each one's gradients are the other ops.

#include "gradcut/functional.hpp"
#include "ops/elementwise.hpp"
#include "ops/window.hpp"

namespace gradcut {
namespace ops {
namespace {

enum class Gives : std::uint8_t { image, weights, result };

/// Orders an op's two operands and its output as image, weights and result.
template <class T>
std::array<T, 3> in_order(Gives gives, const T& first, const T& second, const T& output) {
  if (gives == Gives::image) return {output, second, first};
  return gives == Gives::weights ? std::array{first, output, second}
                                 : std::array{first, second, output};
}

Shape result_shape(const Attributes& attributes, const Shape& image, const Shape& weights) {
  const Window window(attributes);
  window.check(image.size());
  if (weights.size() != image.size())
    fail("the image has {} dims, but the weights have {}", image.size(), weights.size());
  const auto given = attr::get<attr::Conv>(attributes).groups;
  const Dim groups = given == 0 ? image.back() : Dim(given);
  const Dim& outputs = weights.back();
  if (given < 0 || !maybe_equal(weights.end()[-2] * groups, image.back()) ||
      (groups != 0 && !maybe_equal(outputs / groups * groups, outputs))) {
    fail("{} channels and {} outputs do not make {} groups of {} channels", to_string(image.back()),
         to_string(outputs), to_string(groups), to_string(weights.end()[-2]));
  }
  Shape shape = image;
  for (std::size_t d = 0; d + 2 < shape.size(); ++d)
    shape[d + 1] = window.places(d, image[d + 1], weights[d]);
  shape.back() = outputs;
  return shape;
}

template <Gives gives>
Types conv_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::floats);
  require_same_dtype(in, 0, 1);
  if (gives == Gives::result)
    return {{in[0].dtype, result_shape(in.attributes(), in[0].shape, in[1].shape)}};
  const auto [image, weights, result] =
      in_order(gives, in[0].shape, in[1].shape, checked_shape(in));
  if (const Shape expected = result_shape(in.attributes(), image, weights);
      !maybe_equal(expected, result)) {
    fail("{} must have the shape {}", in.describe(gives == Gives::image ? 0 : 1),
         to_string(expected));
  }
  return {{in[0].dtype, checked_shape(in)}};
}

/// Calls `visit` with the offsets in the image, the weights and the result of each product.
template <class Visit>
void for_each_product(const Attributes& attributes, const std::array<View, 3>& views,
                      const Visit& visit) {
  const auto& [image, weights, result] = views;
  if (image.sizes.count() == 0 || weights.sizes.count() == 0) return;
  const Geometry geometry(attributes, image.sizes, result.sizes, weights.sizes);
  const std::int64_t channels = weights.sizes[geometry.dims];
  const std::int64_t group_outputs = result.sizes.back() / (image.sizes.back() / channels);
  for (std::int64_t place = 0; place < Geometry::count(geometry.places); ++place) {
    const auto visit_tap = [&](std::int64_t tap, std::int64_t position) {
      const std::array corner{geometry.offset(image, 1, position), geometry.offset(weights, 0, tap),
                              geometry.offset(result, 1, place)};
      const Sizes sizes{image.sizes[0], image.sizes.back() / channels, group_outputs, channels};
      const std::array<Sizes, 3> strides{
          {{image.strides[0], channels * image.strides.back(), 0, image.strides.back()},
           {0, group_outputs * weights.strides.back(), weights.strides.back(),
            weights.strides[geometry.dims]},
           {result.strides[0], group_outputs * result.strides.back(), result.strides.back(), 0}}};
      for_each_position(sizes, strides, [&](const auto& at) {
        visit(corner[0] + at[0], corner[1] + at[1], corner[2] + at[2]);
      });
    };
    geometry.for_each_tap(Geometry::unravel(place, geometry.places), visit_tap);
  }
}

template <Gives gives>
void conv_kernel(KernelCall& call) {
  const View& out = call.outputs[0];
  const View totals{call.workspace.data(), f64, out.sizes, out.strides};
  const std::span<double> total = totals.as<double>();
  std::ranges::fill(total, 0);
  for_each_product(call.attributes, in_order(gives, call.inputs[0], call.inputs[1], out),
                   [&](std::int64_t image, std::int64_t weight, std::int64_t result) {
                     const std::int64_t first = gives == Gives::image ? result : image;
                     const std::int64_t second = gives == Gives::weights ? result : weight;
                     const std::array own{image, weight, result};
                     total[own[static_cast<std::size_t>(gives)]] +=
                         load<double>(call.inputs[0], first) * load<double>(call.inputs[1], second);
                   });
  copy_elements(totals, out);
}

template <Gives gives>
Values conv_gradient(const GradientCall& call) {
  const auto [image, weights, result] =
      in_order(gives, call.inputs[0], call.inputs[1], call.seeds[0]);
  const CallSite site("conv", call.seeds[0]);
  const auto attributes = attr::get<attr::Conv>(call.attributes);
  Values gradients(2);
  if (call.wanted[1]) {
    gradients[1] = gives == Gives::weights ? site.emit(op::conv, {image, weights}, attributes)
                                           : site.emit_like(op::conv_weights_like, {image, result},
                                                            weights, attributes);
  }
  if (call.wanted[0]) {
    gradients[0] = gives == Gives::image
                       ? site.emit(op::conv, {image, weights}, attributes)
                       : site.emit_like(op::conv_image_like, {result, weights}, image, attributes);
  }
  return gradients;
}

template <Gives gives>
double conv_cost(const OpSignature& in) {
  const bool has_shape = attr::has<attr::ResultShape>(in.attributes());
  const Shape& weights =
      gives != Gives::weights
          ? in[1].shape
          : (has_shape ? attr::get<attr::ResultShape>(in.attributes()).shape : in[2].shape);
  const Shape result = gives == Gives::result ? conv_type<gives>(in)[0].shape
                                              : in[gives == Gives::image ? 0 : 1].shape;
  return 2 * ir::estimated_count(weights) *
         ir::estimated_count({result.begin(), result.end() - (result.empty() ? 0 : 1)});
}

template <Gives gives>
OpDef conv_def(const char* summary) {
  return {.summary = summary,
          .min_operands = 2,
          .type = conv_type<gives>,
          .kernel = conv_kernel<gives>,
          .gradient = conv_gradient<gives>,
          .cost = conv_cost<gives>,
          .workspace = [](const OpSignature& in) {
            return byte_count({f64, conv_type<gives>(in)[0].shape});
          }};
}

Shape transposed_shape(const Attributes& attributes, const Shape& result, const Shape& weights) {
  const Window window(attributes);
  window.check(result.size());
  if (weights.size() != result.size() || !maybe_equal(weights.back(), result.back())) {
    fail("the weights {} do not take the last dim of {}", to_string(weights), to_string(result));
  }
  Shape image = result;
  for (std::size_t d = 0; d + 2 < image.size(); ++d)
    image[d + 1] = window.length_for(d, result[d + 1], weights[d]);
  image.back() = weights.end()[-2] * attr::get<attr::Conv>(attributes).groups;
  return image;
}

Values decompose_transposed(const Values& operands, const Attributes& attributes) {
  const auto [dilation, groups, padding, stride] = attr::get<attr::Conv>(attributes);
  const Shape image = transposed_shape(attributes, operands[0].shape(), operands[1].shape());
  return {emit(op::conv_image, operands, {dilation, groups, padding, stride, image})};
}

Value convolve(const ir::BuiltinOp<attr::Conv>& op, const Operand& x, const Value& weight,
               const Value& bias, const ConvOptions& options) {
  const Operand second(weight);
  const CallSite site(op, {&x, &second});
  const DType dtype = site.common_dtype(x, second);
  const Value image = site.value(x, dtype);
  const bool is_transposed = ir::OpId(op) != op::conv;
  Ints padding = padding_for(site, image, options.padding);
  const Ints extra = per_spatial_dim(site, image, options.output_padding, "output padding");
  for (std::size_t d = 0; d < extra.size(); ++d) {
    if (extra[d] < 0 || (extra[d] > 0 && !is_transposed))
      site.refuse("it cannot have an output padding of {}", extra[d]);
    padding[extra.size() + d] -= extra[d];
  }
  if (options.groups < 1) site.refuse("it needs at least one group, not {}", options.groups);
  if (weight.rank() != image.rank())
    site.refuse("{} and the weights {} must have the same number of dims", describe(image),
                describe(weight));
  if (const Dim channels = is_transposed ? weight.dim(0) : weight.dim(1) * options.groups;
      !maybe_equal(channels, image.dim(1))) {
    site.refuse("the weights {} take {} channels, but {} has {}", describe(weight),
                to_string(channels), describe(image), to_string(image.dim(1)));
  }
  Ints order = site.axes({}, weight.rank());
  std::swap(order[0], order[1]);
  std::rotate(order.begin(), order.begin() + 2, order.end());
  Value result = site.emit(op, {channels_last(image), permute(cast(weight, dtype), order)},
                           {.dilation = per_spatial_dim(site, image, options.dilation, "dilation"),
                            .groups = options.groups,
                            .padding = padding,
                            .stride = per_spatial_dim(site, image, options.stride, "stride")});
  if (bias.defined()) {
    if (!maybe_equal(bias.shape(), Shape{result.dim(-1)}))
      site.refuse("the bias {} must have {} elements", describe(bias), to_string(result.dim(-1)));
    result += bias;
  }
  return channels_first(result);
}

}  // namespace

void define_convolution(OpList& ops) {
  ops.add(
      op::conv,
      conv_def<Gives::result>(
          "Convolves an image with weights, channels last. 0 groups means one for each channel."));
  ops.add_shaped(op::conv_image, op::conv_image_like,
                 conv_def<Gives::image>("The gradient of conv's image, from its seed and weights."),
                 {}, first_dtype);
  ops.add_shaped(
      op::conv_weights, op::conv_weights_like,
      conv_def<Gives::weights>("The gradient of conv's weights, from its image and seed."), {},
      first_dtype);
  ops.add(op::conv_transpose,
          {.summary = "`conv_image` with the smallest image that fits.",
           .min_operands = 2,
           .type = [](const OpSignature& in) -> Types {
             return {{in[0].dtype, transposed_shape(in.attributes(), in[0].shape, in[1].shape)}};
           },
           .gradient = conv_gradient<Gives::image>,
           .cost = conv_cost<Gives::image>},
          {.kind = OpKind::placeholder, .decompose = decompose_transposed});
}

}  // namespace ops

Value conv(const Operand& x, const Value& weight, const Value& bias, const ConvOptions& options) {
  return ops::convolve(op::conv, x, weight, bias, options);
}

Value conv_transpose(const Operand& x, const Value& weight, const Value& bias,
                     const ConvOptions& options) {
  return ops::convolve(op::conv_transpose, x, weight, bias, options);
}

}  // namespace gradcut
