#include "onnx/weights/branches.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/names.hpp"
#include "onnx/import/preflight.hpp"
#include "onnx/weights/provenance.hpp"
#include "onnx/weights/restore.hpp"

namespace gradcut::onnx {
namespace {

/// An input of a node.
struct NodeInput {
  std::size_t node;
  std::size_t slot;
};

/// Orders calls by their numbers, which follow execution order: `linear_9` comes before
/// `linear_10`.
struct InOrderOfCalls {
  bool operator()(std::string_view a, std::string_view b) const {
    return std::pair(a.size(), a) < std::pair(b.size(), b);
  }
};
/// The calls that were merged into one surviving call, each with the inputs that read its result.
using MergedCalls = std::map<std::string_view, std::vector<NodeInput>, InOrderOfCalls>;

bool is_within(std::string_view path, const std::string& module) {
  return path.starts_with(module) && (path.size() == module.size() || path[module.size()] == '.');
}

class BranchRestorer {
 public:
  explicit BranchRestorer(const Model& model)
      : provenance_(model), nodes_(model.graph.nodes), taken_(value_names(model.graph)) {
    std::set<const ModuleTensor*> in_calls;
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const std::optional<AtenCall>& call = calls_.emplace_back(provenance_.call_of(nodes_[index]));
      modules_.push_back(module_path(nodes_[index]));
      for (const std::string& output : nodes_[index].outputs) producers_[output] = index;
      if (!call) continue;
      in_calls.insert(call->state.begin(), call->state.end());
      call_names_.insert(call->name);
    }
    producers_.erase("");
    for (const ModuleTensor* tensor : provenance_.in_order()) {
      if (!tensor->is_parameter) continue;
      const bool is_lost = !provenance_.is_stored(tensor->path) && !in_calls.contains(tensor);
      if (is_lost) lost_.insert(tensor->path);
      for (const std::string& module : enclosing_modules(std::string(module_of(tensor->path)))) {
        if (module.empty()) continue;
        const auto [layout, is_new] = layouts_.try_emplace(module);
        if (is_new) children_[std::string(module_of(module))].push_back(module);
        layout->second.push_back(tensor->path.substr(module.size()));
      }
    }
  }

  void restore_modules() {
    if (lost_.empty()) return;
    for (const auto& [kept, merged] : merged_calls()) {
      const auto [module, siblings] = lost_siblings_behind(kept);
      if (siblings.size() != merged.size()) {
        unsure_.insert(siblings.begin(), siblings.end());
        continue;
      }
      for (auto sibling = siblings.begin(); const auto& [call, places] : merged) {
        for (const NodeInput& place : places) copy_branch(place, module, *sibling);
        ++sibling;
      }
    }
  }

  /// Restores merged Splits of parameters. Such a Split is not folded and records no call, so its
  /// readers tell which module it belongs to.
  void restore_splits() {
    for (std::size_t index = 0; index < nodes_.size() && !lost_.empty(); ++index) {
      for (std::size_t slot = 0; slot < nodes_[index].inputs.size(); ++slot) {
        const std::optional<std::size_t> split = split_behind(nodes_[index].inputs[slot]);
        if (!split || modules_[index].empty() || nodes_[index].op == "Transpose") continue;
        const std::string& whole = nodes_[*split].inputs[0];
        const std::string& sibling = modules_[index];
        if (!lost_.contains(sibling + "." + std::string(leaf_of(whole)))) continue;
        const std::string module(module_of(whole));
        copy_node(*split, module, sibling);
        copy_node(producers_.at(nodes_[index].inputs[slot]), module, sibling);
        redirect({index, slot}, sibling);
      }
    }
  }

  /// The nodes, each followed by its copies.
  std::vector<Node> nodes() const {
    std::vector<Node> all;
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      Node& node = all.emplace_back(nodes_[index]);
      for (auto [edit, end] = edits_.equal_range(index); edit != end; ++edit)
        node.inputs[edit->second.first] = edit->second.second;
      for (auto [copy, end] = copies_.equal_range(index); copy != end; ++copy)
        all.push_back(copy->second);
    }
    return all;
  }

  std::vector<std::string> unrestored() const {
    std::vector<std::string> paths;
    for (const std::string& module : unsure_) {
      if (restored_.contains(module)) continue;
      for (const std::string& rest : layouts_.at(module)) paths.push_back(module + rest);
    }
    return paths;
  }

 private:
  /// The node of an earlier call that produces a node's input, skipping the nodes of its own call.
  std::optional<std::size_t> earlier_call(std::size_t index, const std::string& input) const {
    for (auto found = producers_.find(input); found != producers_.end() && found->second < index;
         found = producers_.find(nodes_[index].inputs[0])) {
      const std::optional<AtenCall>& call = calls_[found->second];
      if (!call || nodes_[found->second].inputs.empty()) break;
      if (call->text != calls_[index].value_or(AtenCall()).text) return found->second;
      index = found->second;
    }
    return std::nullopt;
  }

  /// Finds the merged calls, keyed by the node that they were merged into. A call that read one of
  /// them still names it as an argument.
  std::map<std::size_t, MergedCalls> merged_calls() const {
    std::map<std::size_t, MergedCalls> merged;
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const AtenCall call = calls_[index].value_or(AtenCall());
      const std::vector<std::string>& inputs = nodes_[index].inputs;
      for (std::size_t slot = 0; slot < inputs.size(); ++slot) {
        const std::optional<std::size_t> producer = earlier_call(index, inputs[slot]);
        if (!producer) continue;
        const std::string_view kept = calls_[*producer].value_or(AtenCall()).name;
        const auto is_merged = [&](std::string_view argument) {
          return stem_of(argument) == stem_of(kept) && !call_names_.contains(argument) &&
                 !taken_.contains(std::string(argument));
        };
        const std::vector<std::string_view>& arguments = call.values;
        if (arguments.size() > 1 && arguments.size() <= inputs.size()) {
          if (slot < arguments.size() && is_merged(arguments[slot]))
            merged[*producer][arguments[slot]].push_back({index, slot});
        } else if (std::ranges::count_if(arguments, is_merged) == 1 &&
                   std::ranges::count(arguments, kept) == 0 &&
                   *producer == producers_.at(inputs[slot])) {
          merged[*producer][*std::ranges::find_if(arguments, is_merged)].push_back({index, slot});
        }
      }
    }
    return merged;
  }

  /// Visits a node and its ancestors, the last first, until `visit` returns false.
  template <class Visit>
  void visit_ancestors(std::size_t node, const Visit& visit) const {
    for (std::set<std::size_t, std::greater<>> open{node}; !open.empty();) {
      const std::size_t index = open.extract(open.begin()).value();
      if (!visit(index)) return;
      for (const std::string& input : nodes_[index].inputs) {
        const auto found = producers_.find(input);
        if (found != producers_.end() && found->second < index) open.insert(found->second);
      }
    }
  }

  /// Starts from the last parameter that a node depends on. Returns the largest enclosing module
  /// that has siblings with the same parameter names, all missing from the file, and those
  /// siblings.
  std::pair<std::string, std::vector<std::string>> lost_siblings_behind(std::size_t node) const {
    std::string path;
    visit_ancestors(node, [&](std::size_t index) {
      if (has_parameter(calls_[index].value_or(AtenCall()).state)) path = modules_[index];
      return path.empty();
    });
    for (const std::string& module : enclosing_modules(path)) {
      const auto layout = layouts_.find(module);
      if (layout == layouts_.end()) continue;
      std::vector<std::string> siblings = children_.at(std::string(module_of(module)));
      std::erase_if(siblings, [&](const std::string& sibling) {
        return layouts_.at(sibling) != layout->second ||
               !std::ranges::all_of(layout->second, [&](const std::string& rest) {
                 return lost_.contains(sibling + rest);
               });
      });
      if (!siblings.empty()) return {module, siblings};
    }
    return {};
  }

  /// Copies the branch from the nodes of `module` up to the input at `place`, for `sibling`. That
  /// input then reads the copy.
  void copy_branch(const NodeInput& place, const std::string& module, const std::string& sibling) {
    const auto is_own = [&](const std::string& path) { return is_within(path, module); };
    const auto first =
        static_cast<std::size_t>(std::ranges::find_if(modules_, is_own) - modules_.begin());
    std::set<std::size_t> ancestors;
    visit_ancestors(producers_.at(nodes_[place.node].inputs[place.slot]), [&](std::size_t index) {
      return index >= first && ancestors.insert(index).second;
    });
    for (const std::size_t index : ancestors) {
      const auto is_copied = [&](const std::string& input) {
        return names_.contains({sibling, input});
      };
      if (is_own(modules_[index]) || std::ranges::any_of(nodes_[index].inputs, is_copied))
        copy_node(index, module, sibling);
    }
    redirect(place, sibling);
    restored_.insert(sibling);
  }

  /// The Split of a parameter that a value comes from, directly or through a Transpose.
  std::optional<std::size_t> split_behind(const std::string& value) const {
    auto found = producers_.find(value);
    if (found != producers_.end() && nodes_[found->second].op == "Transpose" &&
        !nodes_[found->second].inputs.empty())
      found = producers_.find(nodes_[found->second].inputs[0]);
    if (found == producers_.end()) return std::nullopt;
    const Node& node = nodes_[found->second];
    return node.op == "Split" && !node.inputs.empty() &&
                   provenance_.tensors().contains(node.inputs[0])
               ? std::optional(found->second)
               : std::nullopt;
  }

  void copy_node(std::size_t index, const std::string& module, const std::string& sibling) {
    const Node& node = nodes_[index];
    const auto has_graph = [](const Attribute& attribute) { return !attribute.graphs.empty(); };
    if (std::ranges::any_of(node.attributes, has_graph) || !copied_.emplace(sibling, index).second)
      return;
    const auto moved = [&](const std::string& path) {
      return is_within(path, module) ? sibling + path.substr(module.size()) : path;
    };
    Node copy = node;
    copy.name += "#" + sibling;
    AtenCall call = calls_[index].value_or(AtenCall{.name = node.name});
    for (std::string& input : copy.inputs) {
      if (!calls_[index] && provenance_.tensors().contains(input))
        call.state.push_back(&provenance_.tensors().at(input));
      if (const auto found = names_.find({sibling, input}); found != names_.end())
        input = found->second;
    }
    for (std::string& output : copy.outputs) {
      if (output.empty()) continue;
      std::string& name = names_[{sibling, output}] = fmt::format("{}#{}", output, sibling);
      while (!taken_.insert(name).second) name += '#';
      output = name;
    }
    for (const ModuleTensor*& tensor : call.state) {
      const auto found = provenance_.tensors().find(moved(tensor->path));
      if (found != provenance_.tensors().end()) tensor = &found->second;
    }
    const std::string name = std::string(call.name) + "#" + sibling;
    call.name = name;
    copy.metadata = call_metadata(call, calls_[index] ? moved(modules_[index]) : sibling);
    copies_.emplace(index, std::move(copy));
  }

  void redirect(const NodeInput& place, const std::string& sibling) {
    const auto found = names_.find({sibling, nodes_[place.node].inputs[place.slot]});
    if (found != names_.end()) edits_.emplace(place.node, std::pair(place.slot, found->second));
  }

  const Provenance provenance_;
  const std::vector<Node>& nodes_;
  std::set<std::string> taken_;
  /// The ATen call and the module path of each node.
  std::vector<std::optional<AtenCall>> calls_;
  std::vector<std::string> modules_;
  std::set<std::string_view> call_names_;
  std::map<std::string, std::size_t> producers_;

  /// The parameters that no initialiser and no call names.
  std::set<std::string> lost_;
  /// By module: the paths of its parameters relative to it, and its direct children.
  std::map<std::string, std::vector<std::string>> layouts_;
  std::map<std::string, std::vector<std::string>> children_;

  /// By the index of a node: its copies, and its new inputs.
  std::multimap<std::size_t, Node> copies_;
  std::multimap<std::size_t, std::pair<std::size_t, std::string>> edits_;
  /// By sibling module: the nodes that have been copied for it, and the names of the copied values.
  std::set<std::pair<std::string, std::size_t>> copied_;
  std::map<std::pair<std::string, std::string>, std::string> names_;
  std::set<std::string> restored_;
  std::set<std::string> unsure_;
};

}  // namespace

std::vector<std::string> restore_branches(Model& model) {
  BranchRestorer restorer(model);
  restorer.restore_modules();
  restorer.restore_splits();
  std::vector<std::string> unrestored = restorer.unrestored();
  model.graph.nodes = restorer.nodes();
  return unrestored;
}

}  // namespace gradcut::onnx
