// Which modules read each initialiser, and so which module paths it has.
#pragma once

#include "onnx/import/preflight.hpp"
#include "onnx/weights/provenance.hpp"

namespace gradcut::onnx {

/// Whether an exporter made the name up, so that it says nothing about the tensor's module.
bool is_made_up(std::string_view name);

/// Recognises repeated calls of a module. The TorchScript exporter names the second call of `fc`
/// `fc_1`, and so on.
class ModuleCalls {
 public:
  explicit ModuleCalls(const Model& model);
  /// Returns the module of which `path` may be a later call, or else `path` itself.
  std::string first_call(const std::string& path) const;

 private:
  std::set<std::string> modules_;
  /// The modules that a tensor is named after. Their paths are real, and not those of later calls.
  std::set<std::string, std::less<>> owners_;
};

/// An operand of a node that does more with an initialiser than rearrange it.
struct Reader {
  const Node* node;
  std::size_t slot;
  std::string module;
};
using Readers = std::map<std::string, std::vector<Reader>>;

/// Finds the readers of each name, in the order of the nodes and their subgraphs.
Readers find_readers(const NodeList& nodes, const std::vector<std::string>& names);

/// An initialiser's paths, other than its name: those that the file records, and those that follow
/// from the modules that read it.
std::vector<std::string> paths_of(const std::string& name, const std::vector<Reader>& readers,
                                  const Provenance& provenance, const ModuleCalls& calls);

}  // namespace gradcut::onnx
