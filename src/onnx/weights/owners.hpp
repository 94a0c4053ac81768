// Finds which tensor of the exported module each use of an initialiser stands for. The dynamo
// exporter merges all small initialisers that are equal: parameters, buffers and literals.
#pragma once

#include "onnx/weights/provenance.hpp"

namespace gradcut::onnx {

/// An input of a node of the main graph that reads an initialiser, but stands for another tensor.
struct MergedInput {
  std::size_t node;
  std::size_t slot;
  const StoredTensor* stored;
  /// Operands of one initialiser with the same owner are one tensor.
  std::string owner;
  /// The tensor that the operand is or was folded from. Null for a constant, or with no signature.
  const ModuleTensor* source;
  /// Whether the call took the source itself, as opposed to something computed from it.
  bool is_whole = false;
};

/// The model must have a graph signature. The results point into the model and the provenance.
std::vector<MergedInput> recorded_owners(const Model& model, const Provenance& provenance);

}  // namespace gradcut::onnx
