#include "onnx/weights/owners.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "onnx/import/preflight.hpp"
#include "onnx/weights/values.hpp"

namespace gradcut::onnx {
namespace {

/// A use of an initialiser of floats.
struct Slot {
  MergedInput operand;
  /// What the file says the initialiser was made from.
  std::optional<ModuleTensors> sources;
  /// Whether the operand's owner is decided. An empty owner stands for the initialiser itself.
  bool is_settled = false;

  void settle(const ModuleTensor* source, bool is_whole) {
    operand.source = source;
    operand.owner = source->path;
    operand.is_whole = is_whole;
    is_settled = true;
  }
  const ModuleTensor* first_source() const {
    return sources && !sources->empty() ? sources->front() : nullptr;
  }
  bool has_sources() const { return first_source() != nullptr; }
  bool has_leaf_of(const ModuleTensor* tensor) const {
    return has_sources() && leaf_of(first_source()->path) == leaf_of(tensor->path);
  }
};

/// The nodes that one call of an ATen op has become.
struct Group {
  std::string module;
  std::optional<AtenCall> call;
  std::vector<Slot> slots;
  /// The values that the group reads from other nodes, and the values that it produces.
  std::set<std::string_view> read;
  std::set<std::string_view> made;
};

class OwnerFinder {
 public:
  OwnerFinder(const Model& model, const Provenance& provenance) : provenance_(provenance) {
    std::map<std::string_view, const StoredTensor*> initialisers;
    for (const StoredTensor& stored : model.graph.initialisers) initialisers[stored.name] = &stored;
    std::map<std::string_view, std::size_t> by_text;
    std::set<const ModuleTensor*> in_calls;
    for (std::size_t index = 0; index < model.graph.nodes.size(); ++index) {
      const Node& node = model.graph.nodes[index];
      std::optional<AtenCall> call = provenance.call_of(node);
      const std::size_t place =
          call ? by_text.try_emplace(call->text, groups_.size()).first->second : groups_.size();
      if (call) in_calls.insert(call->state.begin(), call->state.end());
      if (place == groups_.size())
        groups_.push_back({module_path(node), std::move(call), {}, {}, {}});
      Group& group = groups_[place];
      for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
        const std::string& name = node.inputs[slot];
        const auto found = initialisers.find(name);
        if (found == initialisers.end()) {
          if (!name.empty() && !group.made.contains(name)) group.read.insert(name);
        } else if (is_trainable(dtype_for(found->second->element).value_or(i64)) &&
                   !is_copy(node) && node.op != "Shape" && (node.op != "CastLike" || slot == 0)) {
          group.slots.push_back(
              {{index, slot, found->second, "", nullptr}, provenance.sources(name)});
          ++uses_[name];
        }
      }
      group.made.insert(node.outputs.begin(), node.outputs.end());
    }
    for (const ModuleTensor* tensor : provenance.in_order()) {
      if (!provenance.is_stored(tensor->path) && !in_calls.contains(tensor))
        untraced_[std::string(module_of(tensor->path))].push_back(tensor);
    }
  }

  std::vector<MergedInput> find() && {
    std::map<std::string, std::vector<const Slot*>> by_initialiser;
    for (Group& group : groups_) {
      settle_by_arguments(group);
      settle_by_module(group);
      for (const Slot& slot : group.slots)
        by_initialiser[slot.operand.stored->name].push_back(&slot);
    }
    std::vector<MergedInput> foreign;
    for (const auto& [name, slots] : by_initialiser) {
      // One use keeps the initialiser: the first, unless another is known to be the original.
      const auto is_own = [](const Slot* slot) { return slot->operand.owner.empty(); };
      const std::string keeper = std::ranges::any_of(slots, is_own) ? "" : slots[0]->operand.owner;
      for (const Slot* slot : slots) {
        if (slot->operand.owner != keeper) foreign.push_back(slot->operand);
      }
    }
    std::ranges::stable_sort(foreign, {}, &MergedInput::node);
    return foreign;
  }

 private:
  /// Whether the node is an Identity that an earlier separation has left in the file.
  bool is_copy(const Node& node) const {
    return node.op == "Identity" && node.outputs.size() == 1 &&
           provenance_.sources(node.outputs[0]).has_value();
  }

  /// Assigns the module tensors among the call's arguments to the slots that stand for them.
  void settle_by_arguments(Group& group) const {
    ModuleTensors open = group.call ? group.call->state : untraced_in(group.module);
    const auto take = [&](const auto& fits) {
      const auto found = std::ranges::find_if(open, fits);
      const ModuleTensor* taken = found == open.end() ? nullptr : *found;
      if (taken != nullptr) open.erase(found);
      return taken;
    };
    // An input may be the module's tensor itself, or a copy that an earlier separation made.
    for (const std::string_view name : group.read) {
      const ModuleTensors sources =
          provenance_.sources(std::string(name)).value_or(ModuleTensors());
      take([&](const ModuleTensor* own) { return std::ranges::count(sources, own) > 0; });
    }
    std::set<const StoredTensor*> seen;
    for (Slot& slot : group.slots) {
      for (const ModuleTensor* source : slot.sources.value_or(ModuleTensors())) {
        slot.is_settled |=
            group.call ? take([&](const ModuleTensor* own) { return own == source; }) != nullptr
                       : module_of(source->path) == group.module &&
                             seen.insert(slot.operand.stored).second;
      }
    }
    for (Slot& slot : group.slots) {
      if (slot.is_settled) continue;
      if (const ModuleTensor* alike =
              take([&](const ModuleTensor* own) { return slot.has_leaf_of(own); }))
        slot.settle(alike, true);
    }
    // The remaining tensors are assigned in order, and to all slots if the two counts match.
    std::vector<Slot*> rest;
    for (Slot& slot : group.slots) {
      if (!slot.is_settled) rest.push_back(&slot);
    }
    if (!group.call && rest.size() != open.size()) return;
    if (rest.size() != open.size()) {
      std::erase_if(rest, [](const Slot* slot) {
        return !slot->has_sources() && (slot->sources || is_literal(*slot->operand.stored));
      });
    }
    for (std::size_t i = 0; i < std::min(rest.size(), open.size()); ++i) {
      if (rest[i]->has_sources() || !is_literal(*rest[i]->operand.stored))
        rest[i]->settle(open[i], true);
    }
  }

  /// Settles the slots that no argument accounts for. Such a slot holds a literal, or was folded
  /// from an argument that is no longer in the graph.
  void settle_by_module(Group& group) {
    if (!group.call) return;
    const std::set<std::string_view> values(group.call->values.begin(), group.call->values.end());
    const bool has_folded_argument = values.size() > group.read.size();
    for (Slot& slot : group.slots) {
      const StoredTensor& stored = *slot.operand.stored;
      if (slot.is_settled || uses_.at(stored.name) == 1 || !slot.has_sources() ||
          values.contains(stored.name))
        continue;
      if (!has_folded_argument) {
        slot.operand.owner = "a constant";
        continue;
      }
      if (const ModuleTensor* source = untraced_for(slot, group)) slot.settle(source, false);
      // Equal pieces of one parameter, such as the thirds of an attention's bias, are distinct.
      if (is_piece(stored.name) && is_uniform(to_tensor(stored))) {
        if (slot.operand.source == nullptr) slot.settle(slot.first_source(), false);
        slot.operand.owner += fmt::format(" {}", slot.operand.node);
      }
    }
  }

  /// Picks a tensor of the group's module that is nowhere else in the file: the one with the same
  /// leaf name as the slot's source, or else the next unassigned one.
  const ModuleTensor* untraced_for(const Slot& slot, const Group& group) {
    const ModuleTensors candidates = untraced_in(group.module);
    const auto alike = std::ranges::find_if(
        candidates, [&](const ModuleTensor* own) { return slot.has_leaf_of(own); });
    if (alike != candidates.end()) return *alike;
    const auto next = std::ranges::find_if(
        candidates, [&](const ModuleTensor* own) { return !assigned_.contains(own); });
    if (next != candidates.end()) {
      assigned_.insert(*next);
      last_assigned_[{group.module, slot.operand.stored}] = *next;
    }
    return last_assigned_[{group.module, slot.operand.stored}];
  }

  ModuleTensors untraced_in(const std::string& module) const {
    const auto found = untraced_.find(module);
    return found == untraced_.end() ? ModuleTensors() : found->second;
  }

  static bool is_literal(const StoredTensor& stored) { return stored.dims.empty(); }

  const Provenance& provenance_;
  std::vector<Group> groups_;
  std::map<std::string, std::size_t> uses_;
  /// By module: the tensors that no initialiser and no call names.
  std::map<std::string, ModuleTensors> untraced_;
  std::set<const ModuleTensor*> assigned_;
  std::map<std::pair<std::string, const StoredTensor*>, const ModuleTensor*> last_assigned_;
};

}  // namespace

std::vector<MergedInput> recorded_owners(const Model& model, const Provenance& provenance) {
  return OwnerFinder(model, provenance).find();
}

}  // namespace gradcut::onnx
