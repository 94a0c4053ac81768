// The functions that write each family's sequences.
#pragma once

#include "backend/cuda/launch_sequence.hpp"

namespace gradcut::backend::cuda {

/// A step whose launches is being written. Not all of its outputs are empty.
struct Job {
  template <class Struct>
  Struct get() const {
    return node.get<Struct>();
  }
  std::size_t axis() const { return static_cast<std::size_t>(get<attr::Axis>().axis); }

  const ir::Node& node;
  std::vector<Array> in;
  std::vector<Array> out;
  /// The first output lies in the memory of an input.
  bool is_in_place;
  bool tf32;
  LaunchSequence& launches;
};

using Codegen = void(const Job&);
/// For one op, or for a fused group with its matmul.
Codegen write_elementwise;
Codegen write_matmul, write_conv, write_max_pool;
Codegen write_reduction, write_arg_reduce, write_top_k, write_cumsum, write_product_of_others;
Codegen write_softmax, write_cross_entropy, write_normalise, write_normalise_gradient;
Codegen write_gather, write_scatter, write_concat, write_slice_update;
Codegen write_counting, write_random, write_adam;

/// It converts the dtype.
void add_copy(LaunchSequence& launches, const Array& from, const Array& to);

/// Whether a product is better computed by a loop in a kernel than by cuBLAS.
bool is_inline_product(const Array& a, const Array& b, const Sizes& result);
/// Declares `name` as its element `i`, in the working type.
void write_inline_product(KernelSource& kernel, const Code& name, const Array& a, const Array& b,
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
  std::function<Code(KernelSource&)> term;
  /// What follows `total` to give a number of `dtype`'s working type.
  Code member;
  DType dtype;
};
void add_reduction(LaunchSequence& launches, const Reduction& reduction);

}  // namespace gradcut::backend::cuda
