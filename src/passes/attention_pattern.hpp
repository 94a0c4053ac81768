// Finds attention written as primitives around one softmax, together with its backward ops.
#pragma once

#include <array>
#include <vector>

#include "ir/graph.hpp"

namespace gradcut::passes {

/// A value read as a batch of matrices, or as their transposes.
struct Oriented {
  ir::ValueId id = ir::none;
  bool is_transposed = false;
};

/// An elementwise op that the scores or the probabilities pass through.
struct Link {
  enum class Kind : std::uint8_t { multiply, divide, add, keep, hide, clear_nans };
  Kind kind;
  /// The op's other operand: the scale, the addend or the mask.
  ir::ValueId other;
  /// The value that a mask gives to masked elements.
  double fill = 0;
};

struct AttentionPattern {
  Oriented queries;
  Oriented keys;
  Oriented values;
  /// The links before and after the softmax, in the order that they apply.
  std::vector<Link> before_softmax;
  std::vector<Link> after_softmax;
  Oriented result;

  /// The seed is `none` if there is no backward pass, and so is each gradient that is not computed.
  Oriented seed;
  std::array<Oriented, 3> gradients;
};

/// Finds each pattern whose inner values nothing else reads. The graph must have no dead nodes.
std::vector<AttentionPattern> find_attention(const ir::Graph& graph);

}  // namespace gradcut::passes
