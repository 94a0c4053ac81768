// Programs that are nested in an op's attributes.
#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace gradcut::ir {

inline const Graph& block_of(const Attributes& attributes, std::string_view name) {
  return Graph::of(*attributes.get<Block>(name));
}

/// The attribute `name`, for a type rule: it must be a block with no state.
const Graph& checked_block(const OpSignature& in, std::string_view name);

/// Emits the ops of a block on the given operands, and returns the values of its outputs.
Values inline_block(const Graph& block, Graph& into, const Values& operands);
/// Emits the ops of a block with their original origins, and returns the new id of each block
/// value.
std::vector<ValueId> replay_block(const Graph& block, Graph& into, const Values& operands);

/// Whether `chosen` accepts a node, or any node in the blocks that it runs.
bool contains_node(const Node& node, const std::function<bool(const Node&)>& chosen);
/// Replaces each block that a node runs with an edited copy. `edit` also gets the attribute's name.
void edit_blocks(Node& node, const std::function<void(const std::string&, Program&)>& edit);

/// Builds a block. Its ops are first emitted into the outer graph, where they can read any value,
/// and then moved. What they read from outside is captured.
class BlockBuilder {
 public:
  explicit BlockBuilder(Graph& graph);
  BlockBuilder(const BlockBuilder&) = delete;
  BlockBuilder& operator=(const BlockBuilder&) = delete;
  /// Unless `finish` was called, this removes the ops that were emitted.
  ~BlockBuilder();

  /// A value that the block will take as an input.
  Value parameter(const Type& type);
  Values parameters_like(const Values& values);
  /// Makes the block's ops read `to` wherever they read `from`.
  void replace(ValueId from, ValueId to);
  /// If the block draws random numbers, a parameter that stands for their key.
  Value key_parameter();

  struct Finished {
    /// The block takes the parameters, and then the captured values.
    Block block;
    Values captured;
  };
  Finished finish(const Values& parameters, const Values& results);

 private:
  bool is_inner(ValueId id) const;
  void refuse_effects() const;

  Graph& graph_;
  ProgramScope scope_;
  std::size_t first_node_;
  std::size_t outer_results_;
  Updates outer_updates_;
  bool is_finished_ = false;
};

}  // namespace gradcut::ir
