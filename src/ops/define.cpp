#include "ops/define.hpp"

#include <algorithm>

#include "ops/op_builder.hpp"

namespace gradcut::ops {

void OpList::add(OpDef def, ir::OpTraits traits) {
  records.push_back({std::move(def), std::move(traits)});
}

void OpList::add_shaped(OpDef def, ir::OpTraits traits, DType (*dtype)(const OpSignature&)) {
  OpDef twin{.name = def.name + "_like",
             .summary = "`" + def.name + "` with the shape of the last operand.",
             .min_operands = def.min_operands + 1,
             .attributes = def.attributes,
             .type = [dtype](const OpSignature& in) -> Types {
               return {{dtype(in), in[in.size() - 1].shape}};
             },
             .gradient = def.gradient,
             .stops_gradient = def.stops_gradient,
             .schema = shape_only_from(def.min_operands),
             .cost = def.cost ? def.cost : per_element(0)};
  std::erase(twin.attributes, "shape");
  const auto decompose = [name = def.name](Values operands, Attributes attributes) -> Values {
    const Value like = operands.back();
    operands.pop_back();
    attributes.set("shape", like.shape());
    return {Site(name, like).emit(operands, std::move(attributes))};
  };
  add(std::move(def), std::move(traits));
  add(std::move(twin), {.kind = OpKind::placeholder, .decompose = decompose});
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
  const std::int64_t axis = in.attributes().get<std::int64_t>("axis");
  if (axis < 0 || axis >= std::ssize(in[0].shape)) fail("{} has no axis {}", in.describe(0), axis);
  return static_cast<std::size_t>(axis);
}

const Ints& checked_axes(const OpSignature& in, std::size_t rank) {
  const Ints& axes = in.attributes().get<Ints>("axes");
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
  const auto& shape = in.attributes().get<Shape>("shape");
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
