// Ops that do no arithmetic of their own: constants, sizes and markers.
#include <algorithm>
#include <numeric>

#include "base/elements.hpp"
#include "base/storage.hpp"
#include "ops/define.hpp"
#include "ops/op_builder.hpp"
#include "ops/weak_floats.hpp"

namespace gradcut {
namespace ops {
namespace {

Types constant_type(const OpSignature& in) {
  const auto& tensor = in.attributes().get<Tensor>("value");
  if (!tensor.defined() || !tensor.is_contiguous()) fail("its value must be a contiguous tensor");
  return {{tensor.dtype(), to_shape(tensor.sizes())}};
}

Values decompose_size(const Values& operands, const Attributes& attributes) {
  Dim count = 1;
  for (const std::int64_t axis : attributes.get<Ints>("axes"))
    count = count * operands[0].dim(axis);
  return {Site("size", operands[0]).value(count)};
}

Values first_operand(const Values& operands, const Attributes& /*attributes*/) {
  return {operands[0]};
}

void define_values(OpList& ops) {
  ops.add({.name = "constant",
           .summary = "A fixed tensor.",
           .min_operands = 0,
           .attributes = {"value"},
           .type = constant_type,
           .stops_gradient = true},
          {.kind = OpKind::given});
  ops.add({.name = "dim",
           .summary = "The number that a symbolic dim has in this call, as an int64 scalar.",
           .min_operands = 0,
           .attributes = {"shape"},
           .type = [](const OpSignature& in) -> Types {
             if (checked_shape(in).size() != 1) fail("it takes a shape of one dim");
             return {{i64, {}}};
           },
           .kernel =
               [](KernelCall& call) {
                 call.outputs[0].as<std::int64_t>()[0] =
                     call.attributes.get<Shape>("shape")[0].size();
               },
           .stops_gradient = true});
  ops.add({.name = "size",
           .summary = "The product of some of the operand's dims, as an int64 scalar.",
           .attributes = {"axes"},
           .type = [](const OpSignature& in) -> Types {
             checked_axes(in, in[0].shape.size());
             return {{i64, {}}};
           },
           .stops_gradient = true,
           .schema = shape_only_from(0)},
          {.kind = OpKind::placeholder, .decompose = decompose_size});
  ops.add_shaped({.name = "iota",
                  .summary = "Each element's position in row-major order, as int64.",
                  .min_operands = 0,
                  .attributes = {"shape"},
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
  ops.add({.name = "stop_gradient",
           .summary = "The operand, through which no gradient flows.",
           .type = same_as_first,
           .stops_gradient = true,
           .cost = per_element(0)},
          {.kind = OpKind::placeholder, .decompose = first_operand});
  ops.add({.name = "straight_through",
           .summary = "The first operand, whose gradient goes to the second.",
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
  ops.add({.name = "by_mode",
           .summary = "The first operand in training, the second in eval.",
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
Value stored_if_small(const Site& site, const Value& made) {
  constexpr std::int64_t most_elements = 1024;
  ir::Graph& graph = site.graph();
  const ir::Node* node = graph.producer(graph.id(made));
  if (node == nullptr || node != &graph.nodes.back() || !is_static(made.shape()) ||
      element_count(made.shape()).size() > most_elements)
    return made;
  const Tensor* repeated = node->is("broadcast") ? graph.constant(node->inputs[0]) : nullptr;
  if (repeated == nullptr && !node->is("iota")) return made;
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
  const Site site(name, x);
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
  return ops::Site(op, operands, where).emit_all(op, operands, std::move(attributes));
}

Value stop_gradient(const Operand& x) {
  const ops::Site site("stop_gradient", x);
  return site.emit({site.value(x)});
}

Value straight_through(const Operand& value, const Operand& surrogate) {
  const ops::Site site("straight_through", {&value, &surrogate});
  const Value other = site.value(surrogate);
  return site.emit({site.value(value, other.dtype()), other});
}

Value by_mode(const Operand& training, const Operand& evaluating) {
  const ops::Site site("by_mode", {&training, &evaluating});
  const DType dtype = site.common_dtype(training, evaluating);
  return site.emit({site.value(training, dtype), site.value(evaluating, dtype)});
}

Value zeros_like(const Operand& x) { return ops::filled_like("zeros_like", x, 0); }
Value ones_like(const Operand& x) { return ops::filled_like("ones_like", x, 1); }

Value iota_like(const Operand& x) {
  const ops::Site site("iota_like", x);
  return site.emit_shaped("iota", {}, site.value(x));
}

Value arange_like(const Operand& x, std::int64_t axis) {
  const ops::Site site("arange_like", x);
  const Value value = site.value(x);
  const std::int64_t along = site.axis(axis, value.rank());
  if (!value.dim(along).is_unknown()) return site.arange(value.dim(along));
  // A sum has the shape that is needed here; being read for that alone, it is never computed.
  Ints others = site.axes({}, value.rank());
  others.erase(others.begin() + along);
  return iota_like(others.empty() ? value : sum(value, others));
}

Value constant(const Tensor& tensor, std::source_location where) {
  return ops::Site("constant", where).constant(tensor.clone());
}

Value filled(const Shape& shape, const Operand& value, DType dtype) {
  const ops::Site site("filled", value);
  // float32 is the default, so it may not be the caller's choice: the result is weakly typed.
  const Value filling = dtype == f32 ? site.value(value, dtype) : site.cast(value, dtype);
  return surely_equal(filling.shape(), shape)
             ? filling
             : ops::stored_if_small(site, broadcast(filling, shape));
}

Value arange(const Dim& count, std::source_location where) {
  const ops::Site site("arange", where);
  return ops::stored_if_small(site, site.arange(count));
}

Value size(const Operand& x, const Ints& axes) {
  const ops::Site site("size", x);
  const Value value = site.value(x);
  const Attributes attributes{{"axes", site.axes(axes, value.rank())}};
  if (is_static(value.shape())) return ops::decompose_size({value}, attributes)[0];
  return site.emit({value}, attributes);
}

}  // namespace gradcut
