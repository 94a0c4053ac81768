#include "onnx/export/translate.hpp"

#include <algorithm>

#include "base/dtypes.hpp"

namespace gradcut::onnx::exporting {

using Takes = Translation::Takes;

const Translation* find_translation(const ir::Node& node) {
  static const Translations table = [] {
    Translations all;
    for (const auto add : {add_arithmetic, add_casts, add_shapes, add_indexing, add_reductions,
                           add_windows, add_random, add_control})
      add(all);
    return all;
  }();
  const auto found = table.find(node.op->id);
  if (found != table.end()) return &found->second;
  static const Translation one_operator{[](const Step& step) {
    return Terms{step.out.op(std::string(step.node.op->onnx_operator), step.operands)};
  }};
  return node.op->onnx_operator.empty() ? nullptr : &one_operator;
}

Term widened(const Term& x, Takes takes) {
  const DType dtype = x.dtype;
  if (takes == Takes::any ||
      (takes == Takes::storable && !is_byte_float(dtype) && !is_sub_byte_integer(dtype)))
    return x;
  if (is_float(dtype)) return dtype == bf16 || is_byte_float(dtype) ? as(x, f32) : x;
  return element_bits(dtype) < 32 ? as(x, i32) : as(x, dtype == u32 ? i64 : dtype);
}

Terms translate(const ir::Graph& graph, const Terms& sources, Emitter& out) {
  Terms terms(graph.values.size());
  for (std::size_t i = 0; i < sources.size(); ++i)
    terms[graph.sources[i].value] = {sources[i].name, sources[i].dtype, &out};
  for (const ir::Node& node : graph.nodes) {
    std::string path = node.origin->module.empty() ? "" : "/" + node.origin->module + "/";
    std::ranges::replace(path, '.', '/');
    out.context.path = path;
    try {
      const Translation* translation = find_translation(node);
      if (translation == nullptr) fail("ONNX has no such operator");
      Step step{out, graph, node, {}, terms};
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        step.operands.push_back(
            widened(terms[node.inputs[i]], node.reads(i) ? translation->takes : Takes::any));
      const Terms results = translation->translate(step);
      for (std::size_t i = 0; i < node.outputs.size(); ++i)
        terms[node.outputs[i]] = as(results[i], step.result(i).dtype);
    } catch (const Error& error) {
      fail("cannot export {}: {}", ir::describe(node), error.what());
    }
  }
  return terms;
}

}  // namespace gradcut::onnx::exporting
