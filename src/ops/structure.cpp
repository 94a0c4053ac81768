// Ops that do no arithmetic of their own: constants, sizes and markers.
#include <algorithm>
#include <numeric>

#include "base/elements.hpp"
#include "base/storage.hpp"
#include "ops/call_site.hpp"
#include "ops/define.hpp"
#include "ops/weak_floats.hpp"

namespace gradcut {
namespace ops {
namespace {

Types constant_type(const OpSignature& in) {
  const auto& tensor = attr::get<attr::Constant>(in.attributes()).value;
  if (!tensor.defined() || !tensor.is_contiguous()) fail("its value must be a contiguous tensor");
  return {{tensor.dtype(), to_shape(tensor.sizes())}};
}

Values decompose_size(const Values& operands, const Attributes& attributes) {
  Dim count = 1;
  for (const std::int64_t axis : attr::get<attr::Axes>(attributes).axes)
    count = count * operands[0].dim(axis);
  return {CallSite("size", operands[0]).value(count)};
}

Values first_operand(const Values& operands, const Attributes& /*attributes*/) {
  return {operands[0]};
}

void define_values(OpList& ops) {
  ops.add(op::constant,
          {.summary = "A fixed tensor.",
           .min_operands = 0,
           .type = constant_type,
           .stops_gradient = true},
          {.kind = OpKind::given});
  ops.add(op::dim,
          {.summary = "The number that a symbolic dim has in this call, as an int64 scalar.",
           .min_operands = 0,
           .type = [](const OpSignature& in) -> Types {
             if (checked_shape(in).size() != 1) fail("it takes a shape of one dim");
             return {{i64, {}}};
           },
           .kernel =
               [](KernelCall& call) {
                 call.outputs[0].as<std::int64_t>()[0] =
                     attr::get<attr::ResultShape>(call.attributes).shape[0].size();
               },
           .stops_gradient = true});
  ops.add(op::size,
          {.summary = "The product of some of the operand's dims, as an int64 scalar.",
           .type = [](const OpSignature& in) -> Types {
             checked_axes(in, in[0].shape.size());
             return {{i64, {}}};
           },
           .stops_gradient = true,
           .schema = shape_only_from(0)},
          {.kind = OpKind::placeholder, .decompose = decompose_size});
  ops.add_shaped(op::iota, op::iota_like,
                 {.summary = "Each element's position in row-major order, as int64.",
                  .min_operands = 0,
                  .type = [](const OpSignature& in) -> Types { return {{i64, checked_shape(in)}}; },
                  .kernel =
                      [](KernelCall& call) {
                        const std::span<std::int64_t> out = call.outputs[0].as<std::int64_t>();
                        std::iota(out.begin(), out.end(), 0);
                      },
                  .stops_gradient = true},
                 {}, [](const OpSignature& /*in*/) { return i64; });
}

void define_markers(OpList& ops) {
  ops.add(op::stop_gradient,
          {.summary = "The operand, through which no gradient flows.",
           .type = same_as_first,
           .stops_gradient = true,
           .cost = per_element(0)},
          {.kind = OpKind::placeholder, .decompose = first_operand});
  ops.add(op::straight_through,
          {.summary = "The first operand, whose gradient goes to the second.",
           .min_operands = 2,
           .type =
               [](const OpSignature& in) {
                 require_same_type(in, 0, 1);
                 return same_as_first(in);
               },
           .gradient = [](const GradientCall& call) -> Values { return {{}, call.seeds[0]}; },
           .cost = per_element(0)},
          {.kind = OpKind::placeholder, .decompose = first_operand});
  // Autodiff follows one operand at a time, and the mode is chosen before anything runs.
  ops.add(op::by_mode,
          {.summary = "The first operand in training, the second in eval.",
           .min_operands = 2,
           .type =
               [](const OpSignature& in) {
                 require_same_type(in, 0, 1);
                 return same_as_first(in);
               },
           .gradient = [](const GradientCall& call) -> Values {
             return {call.seeds[0], call.seeds[0]};
           },
           .cost = per_element(0)},
          {.kind = OpKind::placeholder, .decompose = first_operand});
}

/// The last op's result as a constant, if it is a small iota or a small broadcast of a constant.
Value stored_if_small(const CallSite& site, const Value& made) {
  constexpr std::int64_t most_elements = 1024;
  ir::Graph& graph = site.graph();
  const ir::Node* node = graph.producer(graph.id(made));
  if (node == nullptr || node != &graph.nodes.back() || !is_static(made.shape()) ||
      element_count(made.shape()).size() > most_elements)
    return made;
  const Tensor* repeated = node->is(op::broadcast) ? graph.constant(node->inputs[0]) : nullptr;
  if (repeated == nullptr && !node->is(op::iota)) return made;
  const Tensor tensor = uninitialised(made.dtype(), to_sizes(made.shape()));
  View view = view_of(tensor);
  if (repeated != nullptr) {
    copy_elements({data_of(*repeated), view.dtype, view.sizes,
                   broadcast_strides(repeated->sizes(), repeated->strides(), view.sizes)},
                  view);
  } else {
    KernelCall call{{}, {&view, 1}, node->attributes, {}};
    node->op->kernel(call);
  }
  graph.truncate(graph.nodes.size() - 1);
  Value stored = site.constant(tensor);
  inherit_weakness(stored, made);
  return stored;
}

Value filled_like(std::string_view name, const Operand& x, int number) {
  const CallSite site(name, x);
  const Value like = site.value(x);
  return broadcast_like(site.value(number, like.dtype()), like);
}

}  // namespace

void define_structure(OpList& ops) {
  define_values(ops);
  define_markers(ops);
}

}  // namespace ops

std::vector<Value> apply(std::string_view op, const std::vector<Value>& operands,
                         Attributes attributes, std::source_location where) {
  return ops::CallSite(op, operands, where)
      .emit_record(ir::find_record(op), operands, std::move(attributes));
}

Value stop_gradient(const Operand& x) {
  const ops::CallSite site("stop_gradient", x);
  return site.emit(op::stop_gradient, {site.value(x)});
}

Value straight_through(const Operand& value, const Operand& surrogate) {
  const ops::CallSite site("straight_through", {&value, &surrogate});
  const Value other = site.value(surrogate);
  return site.emit(op::straight_through, {site.value(value, other.dtype()), other});
}

Value by_mode(const Operand& training, const Operand& evaluating) {
  const ops::CallSite site("by_mode", {&training, &evaluating});
  const DType dtype = site.common_dtype(training, evaluating);
  return site.emit(op::by_mode, {site.value(training, dtype), site.value(evaluating, dtype)});
}

Value zeros_like(const Operand& x) { return ops::filled_like("zeros_like", x, 0); }
Value ones_like(const Operand& x) { return ops::filled_like("ones_like", x, 1); }

Value iota_like(const Operand& x) {
  const ops::CallSite site("iota_like", x);
  return site.emit_like(op::iota_like, {}, site.value(x));
}

Value arange_like(const Operand& x, std::int64_t axis) {
  const ops::CallSite site("arange_like", x);
  const Value value = site.value(x);
  const std::int64_t along = site.axis(axis, value.rank());
  if (!value.dim(along).is_unknown()) return site.arange(value.dim(along));
  // A sum has the shape that is needed here. It is read only for that shape, so it is never
  // computed.
  Ints others = site.axes({}, value.rank());
  others.erase(others.begin() + along);
  return iota_like(others.empty() ? value : sum(value, others));
}

Value constant(const Tensor& tensor, std::source_location where) {
  return ops::CallSite("constant", where).constant(tensor.clone());
}

Value filled(const Shape& shape, const Operand& value, DType dtype) {
  const ops::CallSite site("filled", value);
  // float32 is the default, so it may not be the caller's choice: the result is weakly typed.
  const Value filling = dtype == f32 ? site.value(value, dtype) : site.cast(value, dtype);
  return surely_equal(filling.shape(), shape)
             ? filling
             : ops::stored_if_small(site, broadcast(filling, shape));
}

Value arange(const Dim& count, std::source_location where) {
  const ops::CallSite site("arange", where);
  return ops::stored_if_small(site, site.arange(count));
}

Value size(const Operand& x, const Ints& axes) {
  const ops::CallSite site("size", x);
  const Value value = site.value(x);
  const Ints resolved = site.axes(axes, value.rank());
  if (is_static(value.shape()))
    return ops::decompose_size({value}, attr::store(attr::Axes{resolved}))[0];
  return site.emit(op::size, {value}, {.axes = resolved});
}

}  // namespace gradcut
