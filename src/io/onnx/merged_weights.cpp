#include "io/onnx/merged_weights.hpp"

#include <algorithm>

#include <array>
#include "base/fail.hpp"
#include "gradcut/onnx/make.hpp"
#include "io/onnx/roles.hpp"

namespace gradcut::onnx {
namespace {

bool is_fresh_parameter(const StoredTensor& stored) {
  const auto is_suffix = [&](std::string_view suffix) { return stored.name.ends_with(suffix); };
  if (stored.dims.size() != 1 || !is_float(dtype_for(stored.element).value_or(i64)) ||
      std::ranges::none_of(std::array{"weight", "bias", "running_mean", "running_var"}, is_suffix))
    return false;
  const std::vector<float> elements = to_tensor(stored).to_vector();
  return std::ranges::count(elements, 0) == std::ssize(elements) ||
         std::ranges::count(elements, 1) == std::ssize(elements);
}

}  // namespace

Model with_merged_weights_apart(Model model) {
  if (!stated_roles(model.metadata).empty()) return model;
  std::map<std::string, int> uses;
  for (const StoredTensor& stored : model.graph.initialisers) {
    if (is_fresh_parameter(stored)) uses[stored.name] = 0;
  }
  std::vector<Node> copies;
  for (Node& node : model.graph.nodes) {
    for (std::string& input : node.inputs) {
      const auto found = uses.find(input);
      if (found == uses.end() || node.op == "Identity" || ++found->second == 1) continue;
      input = fmt::format("{}#{}", found->first, found->second);
      copies.push_back(make_node("Identity", {found->first}, {input}));
    }
  }
  model.graph.nodes.insert(model.graph.nodes.begin(), copies.begin(), copies.end());
  return model;
}

}  // namespace gradcut::onnx
