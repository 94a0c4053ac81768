// Branches and loops. A subgraph reads the values that its block captured by their names.

#include "gradcut/index.hpp"
#include "onnx/export/translate.hpp"
#include "ops/control.hpp"

namespace gradcut::onnx::exporting {
namespace {

Terms part_of(const Terms& terms, std::size_t first, std::size_t end) {
  return {terms.begin() + static_cast<std::ptrdiff_t>(first),
          terms.begin() + static_cast<std::ptrdiff_t>(end)};
}

std::vector<DType> result_dtypes(const Step& step) {
  std::vector<DType> dtypes;
  dtypes.reserve(step.node.outputs.size());
  for (const ir::ValueId id : step.node.outputs) dtypes.push_back(step.graph.type(id).dtype);
  return dtypes;
}

void give_results(const ir::Graph& block, const Terms& terms, Emitter& inner) {
  for (const ir::Result& result : block.results)
    inner.output(terms[result.value], block.type(result.value));
}

Graph branch(const Step& step, std::string_view name) {
  const ir::Graph& block = ir::block_of(step.node.attributes, name);
  const std::size_t first = ops::first_block_operand(step.node.attributes, name);
  Emitter inner(step.out.context, &step.out);
  give_results(block,
               translate(block, part_of(step.operands, first, first + block.sources.size()), inner),
               inner);
  return inner.finish(std::string(name));
}

/// The loop's operands as its body sees them: the first `count` are inputs of the subgraph.
Terms body_sources(const Step& step, const ir::Graph& body, std::size_t count, Emitter& inner) {
  Terms sources = step.operands;
  for (std::size_t i = 0; i < count; ++i)
    sources[i] = inner.input(body.type(body.sources[i].value));
  return sources;
}

Terms scan_items(const Step& step) {
  const ops::Loop loop(step.node.attributes);
  const std::size_t count = loop.carries + loop.sequences;
  Emitter inner(step.out.context, &step.out);
  const Terms sources = body_sources(step, loop.body, count, inner);
  Terms inputs = part_of(step.operands, 0, count);
  if (loop.sequences == 0) {
    inner.input({i64, {}});
    inputs.push_back(arange_term(step.out, step.get<attr::Scan>().length[0]));
  }
  give_results(loop.body, translate(loop.body, sources, inner), inner);
  const auto sequences = static_cast<std::int64_t>(inputs.size() - loop.carries);
  NodeAttributes attributes{{"body", inner.finish("body")}, {"num_scan_inputs", sequences}};
  if (step.get<attr::Scan>().reverse) {
    attributes.emplace_back("scan_input_directions", Ints(sequences, 1));
    if (const std::size_t stacks = step.node.outputs.size() - loop.carries; stacks > 0)
      attributes.emplace_back("scan_output_directions", Ints(stacks, 1));
  }
  return step.out.node("Scan", inputs, attributes, result_dtypes(step));
}

/// Translates to an ONNX Loop either a `while`, whose stacks become the Loop's scan outputs, or the
/// `unwind` that reads those stacks back.
Terms loop_by_iteration(const Step& step) {
  const ops::Loop loop(step.node.attributes);
  const bool is_while = step.node.is(op::while_loop);
  Terms inputs = part_of(step.operands, 0, loop.carries);
  Term iterations;
  if (!is_while)
    iterations = step.out.dim(step.out.lengths(step[loop.carries], {Dim::unknown()})[0]);
  if (is_while && step.get<attr::While>().limit != to_end)
    iterations = step.out.dim(step.get<attr::While>().limit);
  inputs.insert(inputs.begin(),
                {iterations, is_while ? reshaped(step[0], {}) : step.out.constant(scalar(true))});

  Emitter inner(step.out.context, &step.out);
  const Term iteration = inner.input({i64, {}});
  const Term goes_on = inner.input({boolean, {}});
  Terms sources = body_sources(step, loop.body, loop.carries, inner);
  for (std::size_t i = loop.carries; !loop.is_capture(i); ++i)
    sources[i] = inner.op("Gather", {step[i], -1.0 - iteration});
  const Terms terms = translate(loop.body, sources, inner);
  inner.output(is_while ? reshaped(terms[loop.body.results[0].value], {}) : goes_on, {boolean, {}});
  give_results(loop.body, terms, inner);
  return step.out.node("Loop", inputs, {{"body", inner.finish("body")}}, result_dtypes(step));
}

Terms conditional(const Step& step) {
  return step.out.node("If", {step[0]},
                       {{"then_branch", branch(step, attr::then_block)},
                        {"else_branch", branch(step, attr::else_block)}},
                       result_dtypes(step));
}

}  // namespace

void add_control(Translations& table) {
  table[op::cond] = {conditional, Translation::Takes::any};
  table[op::scan] = {scan_items, Translation::Takes::any};
  table[op::while_loop] = table[op::unwind] = {loop_by_iteration, Translation::Takes::any};
}

}  // namespace gradcut::onnx::exporting
