// Which tensor of the exported module each use of an initialiser stands for. The dynamo exporter
// merges all small initialisers that are equal: parameters, buffers and the numbers of the code.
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
  /// What it is or was folded from. Null for a constant, or if the file has no signature.
  const ModuleTensor* source;
  /// The call took the source itself, and nothing that was computed from it.
  bool is_whole = false;
};

/// For a model with a signature. The operands point into the model and the provenance.
std::vector<MergedInput> recorded_owners(const Model& model, const Provenance& provenance);

}  // namespace gradcut::onnx
