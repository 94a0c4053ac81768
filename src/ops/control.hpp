// How the ops that run blocks lay out their operands.
//
// `cond` takes a predicate, the inputs of its block `then`, and the inputs of its block `else`.
//
// A loop takes its carries, its sequences and its captures. Its block `body` takes the same, with
// one item of each sequence, and returns the next carries and one item of each further output.
// - `scan` takes items along the first dim, and stacks its outputs along a first dim.
// - `while` has no sequences, and iterates while its first carry is true. Its further outputs are
//   stacks, which live in the scope. A stack of T[...] has the type T[0,...], and so no bytes.
// - `unwind` takes its items from stacks, from the last to the first.
#pragma once

#include "ir/blocks.hpp"

namespace gradcut::ops {

struct Loop {
  explicit Loop(const Attributes& attributes);
  bool is_capture(std::size_t operand) const { return operand >= carries + sequences; }

  const ir::Graph& body;
  std::size_t carries;
  std::size_t sequences;
};

/// The operand that is the first input of one of a node's blocks.
std::size_t first_block_operand(const Attributes& attributes, std::string_view block);
/// The types that a node's operands give the inputs of one of its blocks.
std::vector<Type> block_input_types(const ir::Graph& graph, const ir::Node& node,
                                    std::string_view block);
/// Whether a value is a stack of a `while`, which cannot leave its scope.
bool is_stack(const ir::Graph& graph, ir::ValueId id);

/// The `trim` function of the control-flow ops.
bool trim_blocks(ir::Graph& graph, ir::Node& node, const std::vector<bool>& needed);
/// Emits an op that runs blocks, without the operands that they do not need.
Values emit_trimmed(ir::Graph& graph, const ir::OpRecord& op, const Values& operands,
                    Attributes attributes);
template <class Struct>
Values emit_trimmed(ir::Graph& graph, const ir::BuiltinOp<Struct>& op, const Values& operands,
                    const std::type_identity_t<Struct>& attributes) {
  return emit_trimmed(graph, ir::record_of(op), operands, attr::store(attributes));
}

/// The values of several lists, in order.
Values joined(std::initializer_list<Values> lists);

}  // namespace gradcut::ops
