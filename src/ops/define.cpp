#include "ops/define.hpp"

#include <algorithm>

#include "ops/call_site.hpp"

namespace gradcut::ops {

void OpList::append(ir::OpId id, std::span<const std::string_view> attributes,
                    void (*check_attributes)(const Attributes&), OpDef def, ir::OpTraits traits) {
  def.name = id.name();
  def.attributes = {attributes.begin(), attributes.end()};
  records.push_back({std::move(def), std::move(traits), id, check_attributes});
}

OpDef OpList::like_def(ir::OpId shaped, const OpDef& def, DType (*dtype)(const OpSignature&)) {
  return {.summary = fmt::format("`{}` with the shape of the last operand.", shaped.name()),
          .min_operands = def.min_operands + 1,
          .type = [dtype](const OpSignature& in) -> Types {
            return {{dtype(in), in[in.size() - 1].shape}};
          },
          .gradient = def.gradient,
          .stops_gradient = def.stops_gradient,
          .schema = shape_only_from(def.min_operands),
          .cost = def.cost ? def.cost : per_element(0)};
}

ir::OpTraits OpList::like_traits(ir::OpId shaped) {
  const auto decompose = [shaped](Values operands, Attributes attributes) {
    const Value like = operands.back();
    operands.pop_back();
    attr::set(attributes, attr::ResultShape{like.shape()});
    return CallSite(shaped, like)
        .emit_record(ir::record_of(shaped), operands, std::move(attributes));
  };
  return {.kind = OpKind::placeholder, .decompose = decompose, .shaped_form = shaped};
}

void require_dtype(const OpSignature& in, std::size_t operand, Accepts accepts) {
  const DType dtype = in[operand].dtype;
  const auto require = [&](bool holds, std::string_view kinds) {
    if (!holds) fail("it needs {}, not {}: use cast()", kinds, in.describe(operand));
  };
  if (accepts == Accepts::numbers) require(dtype != boolean, "numbers");
  if (accepts == Accepts::floats) require(is_float(dtype), "floats");
  if (accepts == Accepts::integers) require(is_integer(dtype), "integers");
  if (accepts == Accepts::bits) require(!is_float(dtype), "integers or booleans");
}

void require_same_dtype(const OpSignature& in, std::size_t first, std::size_t second) {
  if (in[first].dtype != in[second].dtype) {
    fail("{} and {} differ in dtype: use cast()", in.describe(first), in.describe(second));
  }
}

void require_same_type(const OpSignature& in, std::size_t first, std::size_t second) {
  if (!maybe_equal(in[first], in[second])) {
    fail("{} and {} must have the same type", in.describe(first), in.describe(second));
  }
}

Shape broadcast_operands(const OpSignature& in) {
  Shape shape = in[0].shape;
  for (std::size_t i = 1; i < in.size(); ++i) {
    if (in[i].shape.empty() || in[i].shape == shape) continue;
    std::optional<Shape> joined = broadcast_shapes(shape, in[i].shape);
    if (!joined) {
      const std::size_t other = broadcast_shapes(in[0].shape, in[i].shape) ? i - 1 : 0;
      fail("cannot broadcast {} with {}: counted from the right, dims must be equal or 1",
           in.describe(other), in.describe(i));
    }
    shape = std::move(*joined);
  }
  return shape;
}

std::size_t checked_axis(const OpSignature& in) {
  const std::int64_t axis = attr::get<attr::Axis>(in.attributes()).axis;
  if (axis < 0 || axis >= std::ssize(in[0].shape)) fail("{} has no axis {}", in.describe(0), axis);
  return static_cast<std::size_t>(axis);
}

const Ints& checked_axes(const OpSignature& in, std::size_t rank) {
  const Ints& axes = attr::get<attr::Axes>(in.attributes()).axes;
  std::int64_t previous = -1;
  for (const std::int64_t axis : axes) {
    if (axis <= previous || axis >= static_cast<std::int64_t>(rank)) {
      fail("the axis {} is repeated, out of order or out of range for {}", axis, in.describe(0));
    }
    previous = axis;
  }
  return axes;
}

const Shape& checked_shape(const OpSignature& in) {
  const auto& shape = attr::get<attr::ResultShape>(in.attributes()).shape;
  if (std::ranges::any_of(shape, &Dim::is_unknown)) {
    fail("the shape {} has an unknown dim: name it, or use the op's _like form", to_string(shape));
  }
  return shape;
}

decltype(OpDef::schema) shape_only_from(std::size_t first) {
  return [first](const Attributes& /*attributes*/, std::size_t operands) {
    Schema schema;
    for (std::size_t i = first; i < operands; ++i) schema.shape_only.push_back(i);
    return schema;
  };
}

decltype(OpDef::cost) per_element(double flops) {
  return [flops](const OpSignature& in) {
    double largest = 0;
    for (std::size_t i = 0; i < in.size(); ++i) {
      largest = std::max(largest, ir::estimated_count(in[i].shape));
    }
    return flops * largest;
  };
}

}  // namespace gradcut::ops
