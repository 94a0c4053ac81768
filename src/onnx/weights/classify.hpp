// Whether an initialiser is trained by default: by what the file says, and else by a guess.
#pragma once

#include "onnx/import/uses.hpp"
#include "onnx/model/roles.hpp"
#include "onnx/weights/provenance.hpp"

namespace gradcut::onnx {

struct Verdict {
  Initialiser::Role role = Initialiser::Role::trained;
  std::string reason = {};
  /// It was never a tensor of a module, or no gradient should change it. So a pattern for its
  /// module does not choose it.
  bool is_plumbing = false;
  /// A pattern such as `*` should not make a parameter of it; only its own name or path does.
  bool needs_naming = false;
};

class Classifier {
 public:
  /// The model must outlive it, and so must the provenance.
  Classifier(const Model& model, const NodeList& nodes, const Provenance& provenance);

  /// For a tensor whose dtype is trainable.
  Verdict classify(const std::string& name, const Tensor& tensor, Use use) const;
  /// Whether the file says which parameter it is, so that nothing need be guessed.
  bool is_known(const std::string& name) const;

 private:
  std::optional<Verdict> recorded(const std::string& name, const Tensor& tensor, Use use) const;
  Verdict guessed(const std::string& name, const Tensor& tensor, Use use) const;
  Verdict guessed_for_data(const std::string& name, const Tensor& tensor) const;

  const Provenance& provenance_;
  StatedRoles stated_;
  std::set<std::string> scales_;
  std::map<std::string, const StoredTensor*> initialisers_;
  /// The initialisers that the TorchScript exporter has put after a buffer of the same module.
  std::set<std::string> late_;
};

}  // namespace gradcut::onnx
