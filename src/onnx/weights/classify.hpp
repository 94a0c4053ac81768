// Decides whether an initialiser is trained by default, from the file's records or by heuristics.
#pragma once

#include "onnx/import/uses.hpp"
#include "onnx/model/roles.hpp"
#include "onnx/weights/provenance.hpp"

namespace gradcut::onnx {

struct Classification {
  Initialiser::Role role = Initialiser::Role::trained;
  std::string reason = {};
  /// The initialiser was never a module's tensor, or no gradient should change it. A pattern that
  /// matches its module therefore does not select it.
  bool is_auxiliary = false;
  /// Only the initialiser's exact name or path makes it a parameter, and no pattern such as `*`.
  bool needs_naming = false;
};

class Classifier {
 public:
  /// The model and the provenance must outlive the classifier.
  Classifier(const Model& model, const NodeList& nodes, const Provenance& provenance);

  /// The tensor's dtype must be trainable.
  Classification classify(const std::string& name, const Tensor& tensor, Use use) const;
  /// Whether the file says which parameter the initialiser is, so that nothing need be guessed.
  bool is_known(const std::string& name) const;

 private:
  std::optional<Classification> recorded(const std::string& name, const Tensor& tensor,
                                         Use use) const;
  Classification guessed(const std::string& name, const Tensor& tensor, Use use) const;
  Classification guessed_for_data(const std::string& name, const Tensor& tensor) const;

  const Provenance& provenance_;
  StatedRoles stated_;
  std::set<std::string> scales_;
  std::map<std::string, const StoredTensor*> initialisers_;
  /// The initialisers that the TorchScript exporter has put after a buffer of the same module.
  std::set<std::string> late_;
};

}  // namespace gradcut::onnx
