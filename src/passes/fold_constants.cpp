#include "ir/rewrite.hpp"
#include "ops/evaluate.hpp"
#include "passes/standard.hpp"

namespace gradcut::passes {

bool fold_constants(ir::Graph& graph) {
  return ir::rewrite(graph, [&](const ir::Node& node) {
    std::vector<Value> constants;
    for (const Tensor& tensor : ops::fold(graph, node)) {
      constants.push_back(graph.handle(graph.emit(op::constant, {}, {.value = tensor})[0]));
    }
    return constants;
  });
}

}  // namespace gradcut::passes
