// The functions that write each family's scripts.
#pragma once

#include "backend/cuda/launch_sequence.hpp"

namespace gradcut::backend::cuda {

/// A step whose script is being written. Not all of its outputs are empty.
struct Job {
  template <class T>
  const T& get(std::string_view attribute) const {
    return node.attributes.get<T>(attribute);
  }
  std::size_t axis() const { return static_cast<std::size_t>(get<std::int64_t>("axis")); }

  const ir::Node& node;
  std::vector<Array> in;
  std::vector<Array> out;
  /// The first output lies in the memory of an input.
  bool is_in_place;
  bool tf32;
  Script& script;
};

using ScriptWriter = void(const Job&);
/// For one op, or for a fused group with its matmul.
ScriptWriter write_elementwise;
ScriptWriter write_matmul, write_conv, write_max_pool;
ScriptWriter write_reduction, write_ranking, write_top_k, write_cumsum, write_product_of_others;
ScriptWriter write_softmax, write_cross_entropy, write_normalise, write_normalise_gradient;
ScriptWriter write_gather, write_scatter, write_concat, write_slice_update;
ScriptWriter write_counting, write_random, write_adam;

/// It converts the dtype.
void add_copy(Script& script, const Array& from, const Array& to);

/// Whether a product is better computed by a loop in a routine than by cuBLAS.
bool is_inline_product(const Array& a, const Array& b, const Sizes& result);
/// Declares `name` as its element `i`, in the working type.
void write_inline_product(Routine& routine, const Code& name, const Array& a, const Array& b,
                          const Sizes& result);
void add_product(const Job& job, const Array& a, const Array& b, const Array& result);

/// Element `m` of `out` combines the terms for all `r` below `length`.
struct Reduction {
  Array out;
  std::int64_t length;
  /// Terms that are neighbours in `r` lie side by side in memory; otherwise those in `m` do.
  bool is_along_rows;
  /// One of the prelude's ways to combine, the C++ type that it combines, and its neutral element.
  Code op;
  Code type;
  Code neutral;
  /// It may write lines first, and may `continue`.
  std::function<Code(Routine&)> term;
  /// What follows `total` to give a number of `dtype`'s working type.
  Code member;
  DType dtype;
};
void add_reduction(Script& script, const Reduction& reduction);

}  // namespace gradcut::backend::cuda
