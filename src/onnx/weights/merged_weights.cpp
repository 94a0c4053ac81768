#include "onnx/weights/merged_weights.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "gradcut/onnx/make.hpp"
#include "onnx/model/roles.hpp"
#include "onnx/weights/branches.hpp"
#include "onnx/weights/modules.hpp"
#include "onnx/weights/owners.hpp"
#include "onnx/weights/restore.hpp"
#include "onnx/weights/values.hpp"

namespace gradcut::onnx {
namespace {

bool is_fresh_parameter(const StoredTensor& stored) {
  const auto is_suffix = [&](std::string_view suffix) { return stored.name.ends_with(suffix); };
  if (stored.dims.size() != 1 || !is_trainable(dtype_for(stored.element).value_or(i64)) ||
      std::ranges::none_of(std::array{"weight", "bias", "running_mean", "running_var"}, is_suffix))
    return false;
  const Tensor tensor = to_tensor(stored);
  return is_filled_with(tensor, 0) || is_filled_with(tensor, 1);
}

/// Guesses that each use of a newly initialised norm or bias vector is a separate parameter, unless
/// one layer is called twice.
std::vector<MergedInput> guessed_owners(const Model& model) {
  std::map<std::string, const StoredTensor*> fresh;
  for (const StoredTensor& stored : model.graph.initialisers) {
    if (is_fresh_parameter(stored)) fresh[stored.name] = &stored;
  }
  const ModuleCalls calls(model);
  std::map<std::string, std::string> first_owners;
  std::vector<MergedInput> operands;
  for (std::size_t index = 0; index < model.graph.nodes.size(); ++index) {
    const Node& node = model.graph.nodes[index];
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const auto found = fresh.find(node.inputs[slot]);
      if (found == fresh.end() || node.op == "Identity") continue;
      const std::string module = calls.first_call(module_path(node));
      const std::string owner = module.empty() ? fmt::format("{} {}", index, slot)
                                               : fmt::format("{} {} {}", module, node.op, slot);
      if (first_owners.try_emplace(found->first, owner).first->second != owner)
        operands.push_back({index, slot, found->second, owner, nullptr});
    }
  }
  return operands;
}

/// Makes each operand read an Identity of its initialiser, with one Identity for each owner.
void separate(UnmergedModel& result, const std::vector<MergedInput>& operands,
              const Provenance& provenance) {
  Graph& graph = result.model.graph;
  std::set<std::string> taken = value_names(graph);
  std::map<std::pair<std::string, std::string>, std::string> names;
  std::map<std::string, int> counts;
  std::vector<Node> copies;
  for (const MergedInput& operand : operands) {
    const std::string& original = operand.stored->name;
    std::string& name = names[{original, operand.owner}];
    if (name.empty()) {
      // The copy of a parameter is a parameter too, and is named after the parameter it stands for.
      const bool is_whole =
          operand.source != nullptr && operand.is_whole && provenance.tensors().contains(original);
      name = is_whole ? operand.source->path : original;
      while (!taken.insert(name).second)
        name = fmt::format("{}#{}", original, ++counts[original] + 1);
      if (provenance.has_signature() && !provenance.tensors().contains(name))
        graph.value_infos.push_back(folded_value(*operand.stored, name, operand.source));
      copies.push_back(make_node("Identity", {original}, {name}));
      result.added.push_back(name);
    }
    graph.nodes[operand.node].inputs[operand.slot] = name;
  }
  graph.nodes.insert(graph.nodes.begin(), copies.begin(), copies.end());
}

}  // namespace

UnmergedModel unmerge_weights(const Model& model) {
  UnmergedModel result{model, {}};
  const Provenance provenance(model);
  // The TorchScript exporter leaves an Identity for everything that it merges. A tool that removes
  // those nodes also adds `value_infos`.
  if (!stated_roles(model.metadata).empty() ||
      (provenance.is_torchscript() && model.graph.value_infos.empty()))
    return result;
  if (!provenance.has_signature()) {
    separate(result, guessed_owners(model), provenance);
    return result;
  }
  result.still_merged = restore_branches(result.model);
  separate(result, recorded_owners(result.model, provenance), provenance);
  for (std::string& name : restore_parameters(result.model))
    result.added.push_back(std::move(name));
  return result;
}

}  // namespace gradcut::onnx
