// Attention as primitives, around one softmax, with the ops that autodiff has made of it.
#pragma once

#include <array>
#include <vector>

#include "ir/graph.hpp"

namespace gradcut::passes {

/// A value as a stack of matrices, or as their transposes.
struct Oriented {
  ir::ValueId id = ir::none;
  bool is_transposed = false;
};

/// An elementwise op that the scores or the probabilities pass through.
struct Link {
  enum class Kind : std::uint8_t { multiply, divide, add, keep, hide, clear_nans };
  Kind kind;
  /// The number, the addend or the mask.
  ir::ValueId other;
  /// What a mask puts in the place of an element.
  double fill = 0;
};

struct AttentionPattern {
  Oriented queries;
  Oriented keys;
  Oriented values;
  /// In the order that they apply.
  std::vector<Link> before_softmax;
  std::vector<Link> after_softmax;
  Oriented result;

  /// With no backward, it is `none`. So is each gradient that is not computed.
  Oriented seed;
  std::array<Oriented, 3> gradients;
};

/// Each whose inner values nothing else reads. The graph must have no dead nodes.
std::vector<AttentionPattern> find_attention(const ir::Graph& graph);

}  // namespace gradcut::passes
