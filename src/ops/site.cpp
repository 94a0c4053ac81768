#include "ops/site.hpp"

#include <algorithm>
#include <numeric>

#include "base/dims.hpp"
#include "base/dtypes.hpp"
#include "ops/evaluate.hpp"

namespace gradcut::ops {
namespace {

ir::Graph& graph_of(std::string_view op, std::initializer_list<const Operand*> operands) {
  ir::Graph* graph = nullptr;
  const std::source_location& where = (*operands.begin())->where();
  for (const Operand* operand : operands) {
    const Value* value = std::get_if<Value>(&operand->content());
    if (value == nullptr) continue;
    if (!value->defined()) fail("{} at {}: an operand is undefined", op, ir::location_text(where));
    if (graph == nullptr) graph = &ir::Graph::of(*value);
  }
  if (graph == nullptr) graph = ir::current_graph();
  if (graph == nullptr) {
    fail("{} at {}: it needs at least one Value, or a trace or ProgramScope around it", op,
         ir::location_text(where));
  }
  return *graph;
}

DType natural_dtype(const Operand& operand) {
  const Operand::Content& content = operand.content();
  if (const Value* value = std::get_if<Value>(&content)) return value->dtype();
  if (std::holds_alternative<bool>(content)) return boolean;
  return std::holds_alternative<double>(content) ? f32 : i64;
}

/// A placeholder that has no need to wait.
bool is_constant_reshape(const ir::Graph& graph, const ir::Node& node) {
  return graph.constant(node.inputs[0]) != nullptr &&
         is_static(graph.type(node.outputs[0]).shape) &&
         (node.is("flatten") || node.is("unflatten") || node.is("squeeze") || node.is("unsqueeze"));
}

int kind_rank(DType dtype) { return is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype)); }

}  // namespace

Site::Site(std::string_view op, std::initializer_list<const Operand*> operands)
    : op_(op), graph_(graph_of(op, operands)), origin_(graph_, (*operands.begin())->where()) {}

Site::Site(std::string_view op, const std::vector<Value>& operands,
           const std::source_location& where)
    : Site(op, operands.empty() ? Operand(0, where) : Operand(operands[0], where)) {}

std::string Site::describe() const { return ir::describe(op_, *graph_.builder.origin); }

Value Site::value(const Operand& operand) const { return value(operand, natural_dtype(operand)); }

Value Site::value(const Operand& operand, DType dtype) const {
  const auto convert = [&](const Value& value) {
    return value.dtype() == dtype ? value : emit("cast", {value}, {{"to", dtype}});
  };
  const auto make = [&]<class T>(const T& content) {
    if constexpr (std::is_same_v<T, Value>) {
      return convert(content);
    } else if constexpr (std::is_same_v<T, Dim>) {
      if (content.is_static()) return value(content.size(), dtype);
      return convert(emit("dim", {}, {{"shape", Shape{content}}}));
    } else {
      const Tensor number = scalar(content).to(dtype);
      if (is_integer(dtype) && number.item() != static_cast<double>(content)) {
        refuse("{} does not fit in {}: cast the other operand", content, to_string(dtype));
      }
      return constant(number);
    }
  };
  return std::visit(make, operand.content());
}

Value Site::real(const Operand& operand) const {
  const DType dtype = natural_dtype(operand);
  return value(operand, is_float(dtype) ? dtype : f32);
}

DType Site::common_dtype(const Operand& a, const Operand& b) const {
  const DType first = natural_dtype(a);
  const DType second = natural_dtype(b);
  const bool first_is_value = std::holds_alternative<Value>(a.content());
  if (first_is_value == std::holds_alternative<Value>(b.content())) {
    try {
      return promote(first, second);
    } catch (const Error& error) {
      refuse("{}", error.what());
    }
  }
  const DType tensor = first_is_value ? first : second;
  const DType number = first_is_value ? second : first;
  return kind_rank(number) > kind_rank(tensor) ? number : tensor;
}

std::int64_t Site::axis(std::int64_t axis, std::size_t rank) const {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) refuse("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

Ints Site::axes(const Ints& axes, std::size_t rank) const {
  Ints resolved(axes.empty() ? rank : 0);
  std::iota(resolved.begin(), resolved.end(), 0);
  for (const std::int64_t given : axes) resolved.push_back(axis(given, rank));
  std::ranges::sort(resolved);
  return resolved;
}

Value Site::emit(const std::vector<Value>& operands, Attributes attributes) const {
  return emit(op_, operands, std::move(attributes));
}

Value Site::emit(std::string_view op, const std::vector<Value>& operands,
                 Attributes attributes) const {
  return emit_all(op, operands, std::move(attributes))[0];
}

std::vector<Value> Site::emit_all(std::string_view op, const std::vector<Value>& operands,
                                  Attributes attributes) const {
  std::vector<ir::ValueId> ids;
  try {
    ids = graph_.ids(operands);
    for (const ir::ValueId id : ids) graph_.require_defined(id);
  } catch (const Error& error) {
    refuse("{}", error.what());
  }
  // An identity is how a constant gets a value of its own, to differentiate with respect to.
  const bool may_fold = !ids.empty() && op != "identity";
  Values outputs =
      graph_.handles(graph_.emit(ir::find_record(op), std::move(ids), std::move(attributes)));
  if (may_fold && is_constant_reshape(graph_, graph_.nodes.back())) {
    const Shape shape = outputs[0].shape();
    graph_.truncate(graph_.nodes.size() - 1);
    return {emit("reshape", operands, {{"shape", shape}})};
  }
  const std::vector<Tensor> folded =
      may_fold ? fold(graph_, graph_.nodes.back()) : std::vector<Tensor>();
  if (!folded.empty()) graph_.truncate(graph_.nodes.size() - 1);
  std::ranges::transform(folded, outputs.begin(),
                         [&](const Tensor& tensor) { return constant(tensor); });
  return outputs;
}

Value Site::emit_shaped(std::string_view op, std::vector<Value> operands, const Value& like,
                        Attributes attributes) const {
  if (Shape shape = like.shape(); is_static(shape)) {
    attributes.set("shape", std::move(shape));
    return emit(op, operands, std::move(attributes));
  }
  operands.push_back(like);
  return emit(std::string(op) + "_like", operands, std::move(attributes));
}

Value Site::constant(const Tensor& tensor) const {
  return emit("constant", {}, {{"value", tensor}});
}

std::string describe(const Value& value) {
  return printable(value.name()) + " " + to_string(value.type());
}

std::optional<double> constant_number(const Value& value) {
  const ir::Graph& graph = ir::Graph::of(value);
  const Tensor* tensor = graph.constant(graph.id(value));
  if (tensor == nullptr || tensor->count() != 1) return std::nullopt;
  return tensor->item();
}

DType accumulator_dtype(DType dtype) {
  return is_half(dtype) || is_byte_float(dtype) ? f32 : dtype;
}

}  // namespace gradcut::ops
