// Gathers, scatters and rankings.

#include "onnx/export/translate.hpp"

namespace gradcut::onnx::exporting {
namespace {

Term picking(const Step& step, const char* op) {
  return step.out.op(op, {step[0], as(step[1], i64)}, {{"axis", step.axis()}});
}

Terms scatter_elements(const Step& step) {
  // ONNX's names for the reductions, in the order of `Combine`.
  constexpr std::array reductions{"none", "add", "mul", "max", "min"};
  const std::string reduction =
      reductions.at(static_cast<std::size_t>(step.get<attr::Scatter>().combine));
  return {step.out.op("ScatterElements", {step[0], as(step[1], i64), step[2]},
                      {{"axis", step.axis()}, {"reduction", reduction}})};
}

Terms index_add(const Step& step) {
  const std::int64_t axis = step.axis();
  Shape slices = step.shape(0);
  Shape along(slices.size(), 1);
  along[axis] = slices[axis] = element_count(step.shape(1));
  const Term places = expanded(reshaped(as(step[1], i64), along), slices);
  return {step.out.op("ScatterElements", {step[0], places, reshaped(step[2], slices)},
                      {{"axis", axis}, {"reduction", "add"}})};
}

Term position(const Step& step, const char* op) {
  return step.out.op(op, {step[0]}, {{"axis", step.axis()}, {"keepdims", 0}}, i64);
}

Terms top_indices(const Step& step) {
  const NodeAttributes attributes{{"axis", step.axis()},
                                  {"largest", step.get<attr::TopK>().largest ? 1 : 0}};
  return {step.out.node("TopK", {step[0], step.out.dims(step.get<attr::TopK>().count)}, attributes,
                        {step[0].dtype, i64})[1]};
}

}  // namespace

void add_indexing(Translations& table) {
  table[op::gather] = {[](const Step& step) -> Terms { return {picking(step, "Gather")}; },
                       Translation::Takes::storable};
  table[op::take_along_axis] = {
      [](const Step& step) -> Terms { return {picking(step, "GatherElements")}; },
      Translation::Takes::storable};
  table[op::scatter] = {scatter_elements};
  table[op::index_add] = {index_add};
  table[op::argmax] = {[](const Step& step) -> Terms { return {position(step, "ArgMax")}; }};
  table[op::argmin] = {[](const Step& step) -> Terms { return {position(step, "ArgMin")}; }};
  table[op::top_k] = {top_indices};
}

}  // namespace gradcut::onnx::exporting
