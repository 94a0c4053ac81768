// What an exporter has recorded about where a file's initialisers come from.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

/// A parameter, a buffer or another tensor of the PyTorch module that was exported.
struct ModuleTensor {
  /// The tensor's path, such as `layers.0.q_proj.weight`.
  std::string path;
  bool is_parameter = false;
  /// The name by which ATen calls refer to the tensor, such as `p_layers_0_q_proj_weight`.
  std::string placeholder = {};
};
using ModuleTensors = std::vector<const ModuleTensor*>;

/// The call of an ATen op that a node is part of.
struct AtenCall {
  /// The FX node as text, which is the same for all ONNX nodes of one call.
  std::string_view text = {};
  /// The name of the call's result, such as `linear_2`.
  std::string_view name = {};
  /// The arguments that are the module's own tensors, in order.
  ModuleTensors state = {};
  /// The names of the other tensors among the arguments, in order.
  std::vector<std::string_view> values = {};
};

/// PyTorch's dynamo exporter writes a signature, which lists the module's tensors, and says what
/// each folded initialiser was made from. Its TorchScript exporter leaves only names.
class Provenance {
 public:
  explicit Provenance(const Model& model);
  Provenance(const Provenance&) = delete;
  Provenance& operator=(const Provenance&) = delete;

  bool has_signature() const { return !by_placeholder_.empty(); }
  bool is_torchscript() const { return is_torchscript_; }
  /// The module's tensors, by path.
  const std::map<std::string, ModuleTensor>& tensors() const { return tensors_; }
  /// The tensors that the signature lists, in its order.
  const ModuleTensors& in_order() const { return in_order_; }

  /// The tensors that an initialiser is, or was folded from. If any of them are parameters, only
  /// those are returned. Returns nothing if the file does not say.
  std::optional<ModuleTensors> sources(const std::string& name) const;
  /// Whether some initialiser is the tensor at `path`, or was folded from it.
  bool is_stored(const std::string& path) const { return stored_.contains(path); }
  /// The ATen call that a node belongs to, if the node records it. The result points into the node.
  std::optional<AtenCall> call_of(const Node& node) const;

 private:
  void read_signature(const std::string& text);
  void read_facts(const std::string& name, const Properties& metadata);

  std::map<std::string, ModuleTensor> tensors_;
  std::map<std::string, const ModuleTensor*, std::less<>> by_placeholder_;
  std::map<std::string, ModuleTensors> folded_from_;
  ModuleTensors in_order_;
  std::set<std::string> stored_;
  bool is_torchscript_ = false;
};

/// Records, as the exporter does, that a value was folded from a tensor, or from none.
ValueInfo folded_value(const StoredTensor& like, const std::string& name,
                       const ModuleTensor* source);

/// Records, as the exporter does, which call and which module a node belongs to.
Properties call_metadata(const AtenCall& call, const std::string& module);

bool has_parameter(const ModuleTensors& tensors);
/// These return the last part of a dotted path, and the part before it.
std::string_view leaf_of(std::string_view path);
std::string_view module_of(std::string_view path);
/// A name without the numbers at its end, as in `slice` for `slice_12`.
std::string_view stem_of(std::string_view name);
/// Whether an initialiser is a piece of what it was folded from, judging by the op in its name.
bool is_piece(std::string_view name);

}  // namespace gradcut::onnx
