// Ops that do no arithmetic of their own: constants, sizes, markers and nested blocks.
#include <algorithm>
#include <numeric>

#include "ops/define.hpp"
#include "ops/site.hpp"

namespace gradcut {
namespace ops {
namespace {

using ir::Graph;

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

const Graph& checked_block(const OpSignature& in, std::string_view name) {
  const auto& block = in.attributes().get<Block>(name);
  if (block == nullptr) fail("the block {} is null", name);
  const Graph& body = Graph::of(*block);
  if (std::ranges::any_of(body.sources, &ir::Source::is_state) || !body.updates.empty()) {
    fail("the block {} has state of its own: pass it in as an operand", name);
  }
  return body;
}

void require_block_input(const Graph& body, std::size_t input, const OpSignature& in,
                         std::size_t operand) {
  if (input >= body.sources.size() ||
      !maybe_equal(body.type(body.sources[input].value), in[operand])) {
    fail("input {} of its block does not match {}", input, in.describe(operand));
  }
}

Types fused_type(const OpSignature& in) {
  const Graph& body = checked_block(in, "body");
  if (body.sources.size() != in.size()) {
    fail("its block takes {}, not {}", counted(body.sources.size(), "input"), in.size());
  }
  for (std::size_t i = 0; i < in.size(); ++i) require_block_input(body, i, in, i);
  Types types;
  for (const ir::Result& result : body.results) types.push_back(body.type(result.value));
  return types;
}

double fused_cost(const OpSignature& in) {
  const Graph& body = Graph::of(*in.attributes().get<Block>("body"));
  double flops = 0;
  for (const ir::Node& node : body.nodes) flops += ir::estimated_flops(body, node);
  return flops;
}

bool fused_overwrites(const Attributes& attributes, std::size_t /*output*/, std::size_t operand) {
  const Graph& body = Graph::of(*attributes.get<Block>("body"));
  return std::ranges::all_of(body.nodes, [&](const ir::Node& node) {
    return node.op->kind == OpKind::elementwise ||
           std::ranges::count(node.inputs, body.sources[operand].value) == 0;
  });
}

// custom_gradient has a piece's outputs and then its inputs as operands. Its block takes those
// operands and then the seeds, and returns a gradient for each input.
std::size_t piece_outputs(const Attributes& attributes) {
  return static_cast<std::size_t>(attributes.get<std::int64_t>("outputs"));
}

Types custom_gradient_type(const OpSignature& in) {
  const Graph& body = checked_block(in, "backward");
  const std::size_t outputs = piece_outputs(in.attributes());
  if (outputs > in.size() || body.sources.size() != in.size() + outputs ||
      body.results.size() != in.size() - outputs) {
    fail("its block does not fit {} of which {} are outputs", counted(in.size(), "operand"),
         outputs);
  }
  for (std::size_t i = 0; i < body.sources.size(); ++i) {
    require_block_input(body, i, in, i % in.size());
  }
  Types types;
  for (std::size_t i = 0; i < outputs; ++i) types.push_back(in[i]);
  return types;
}

Values custom_gradient_rule(const GradientCall& call) {
  // The block reads the op's outputs, not the piece's, so higher derivatives use this rule too.
  Values operands = call.inputs;
  std::ranges::copy(call.outputs, operands.begin());
  for (std::size_t i = 0; i < call.seeds.size(); ++i) {
    operands.push_back(call.seeds[i].defined() ? call.seeds[i] : zeros_like(call.outputs[i]));
  }
  Values gradients =
      ir::inline_block(*call.attributes.get<Block>("backward"), Graph::of(operands[0]), operands);
  gradients.insert(gradients.begin(), call.outputs.size(), Value());
  return gradients;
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

void define_blocks(OpList& ops) {
  ops.add({.name = "fused",
           .summary = "Elementwise ops, perhaps after a matmul, that run as one kernel.",
           .max_operands = OpDef::any_number,
           .attributes = {"body"},
           .type = fused_type,
           .cost = fused_cost},
          {.decompose =
               [](const Values& operands, const Attributes& attributes) {
                 return ir::inline_block(*attributes.get<Block>("body"), Graph::of(operands[0]),
                                         operands);
               },
           .overwrites = fused_overwrites});
  ops.add(
      {.name = "custom_gradient",
       .summary = "The outputs of a piece of a program, with a block that gives its gradient.",
       .max_operands = OpDef::any_number,
       .attributes = {"backward", "outputs"},
       .type = custom_gradient_type,
       .gradient = custom_gradient_rule,
       .cost = per_element(0)},
      {.kind = OpKind::placeholder, .decompose = [](Values operands, const Attributes& attributes) {
         operands.resize(piece_outputs(attributes));
         return operands;
       }});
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
  define_blocks(ops);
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

Value size(const Operand& x, const Ints& axes) {
  const ops::Site site("size", x);
  const Value value = site.value(x);
  const Attributes attributes{{"axes", site.axes(axes, value.rank())}};
  if (is_static(value.shape())) return ops::decompose_size({value}, attributes)[0];
  return site.emit({value}, attributes);
}

}  // namespace gradcut
