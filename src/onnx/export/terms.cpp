// Short forms for the nodes that many translations write.

#include <algorithm>
#include "base/dtypes.hpp"
#include "onnx/export/emitter.hpp"

namespace gradcut::onnx::exporting {
namespace {

Terms as_terms(const Argument& a, const Argument& b) {
  const Term& model = std::get<Term>(a.index() == 0 ? a : b);
  const auto term = [&](const Argument& x) {
    return x.index() == 0 ? std::get<Term>(x) : model.out->number(std::get<double>(x), model.dtype);
  };
  return {term(a), term(b)};
}

}  // namespace

Term elementwise(const std::string& op, const Argument& a, const Argument& b,
                 std::optional<DType> dtype) {
  const Terms operands = as_terms(a, b);
  return operands[0].out->op(op, operands, {}, dtype);
}

Term elementwise(const std::string& op, const Term& x, std::optional<DType> dtype) {
  return x.out->op(op, {x}, {}, dtype);
}

Term choose(const Term& condition, const Argument& if_true, const Argument& if_false) {
  const Terms values = as_terms(if_true, if_false);
  return condition.out->op("Where", {condition, values[0], values[1]}, {}, values[0].dtype);
}

Term as(const Term& x, DType dtype) {
  if (x.dtype == dtype) return x;
  NodeAttributes attributes{{"to", element_code(dtype)}};
  if (is_byte_float(dtype)) attributes.emplace_back("saturate", 0);
  return x.out->op("Cast", {x}, attributes, dtype);
}

Term reshaped(const Term& x, const Shape& shape) {
  // If just one dim is symbolic, it is written as -1, which makes the target a constant.
  Shape target = shape;
  const auto is_open = [](const Dim& dim) { return !dim.is_static() || dim.size() <= 0; };
  const auto open = std::ranges::find_if(target, is_open);
  if (std::ranges::count_if(target, is_open) == 1 && !open->is_static()) *open = -1;
  const bool may_have_zero =
      std::ranges::any_of(target, [](const Dim& dim) { return !dim.is_static() || dim == 0; });
  return x.out->op("Reshape", {x, x.out->dims(target)},
                   may_have_zero ? NodeAttributes{{"allowzero", 1}} : NodeAttributes());
}

Term expanded(const Term& x, const Shape& shape) {
  return x.out->op("Expand", {x, x.out->dims(shape)});
}

Term with_axes(const std::string& op, const Term& x, const Ints& axes) {
  return axes.empty() ? x : x.out->op(op, {x, x.out->ints(axes)});
}

Term cut(const Term& x, std::int64_t axis, const Dim& start, const Dim& stop, std::int64_t step) {
  Terms inputs{x, x.out->dims({start}), x.out->dims({stop}), x.out->ints({axis})};
  if (step != 1) inputs.push_back(x.out->ints({step}));
  return x.out->op("Slice", inputs);
}

Term arange_term(Emitter& out, const Dim& count) {
  return out.op("Range", {out.dim(0), out.dim(count), out.dim(1)});
}

}  // namespace gradcut::onnx::exporting
