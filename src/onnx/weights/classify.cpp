#include "onnx/weights/classify.hpp"

#include <algorithm>

#include "base/names.hpp"
#include "onnx/weights/modules.hpp"
#include "onnx/weights/scales.hpp"
#include "onnx/weights/values.hpp"

namespace gradcut::onnx {
namespace {

using Role = Initialiser::Role;

bool is_like(std::string_view name, std::initializer_list<std::string_view> patterns) {
  return std::ranges::any_of(patterns, [&](std::string_view own) { return matches(own, name); });
}

bool has_a_weights_name(std::string_view name) {
  return is_like(stem_of(name), {"*weight", "*bias", "*token"});
}

bool has_a_buffers_name(std::string_view name) {
  return !has_a_weights_name(name) &&
         (is_like(name, {"*mask*", "*mean", "*std", "*running_var", "*inv_freq", "*_cached"}) ||
          is_like(leaf_of(name), {"pe", "eps", "epsilon"}));
}

Classification constant(const char* reason) { return {Role::constant, reason}; }
Classification auxiliary(const char* reason) { return {Role::constant, reason, true}; }

constexpr const char* made_by_exporter = "a constant that the exporter made";

}  // namespace

Classifier::Classifier(const Model& model, const NodeList& nodes, const Provenance& provenance)
    : provenance_(provenance),
      stated_(stated_roles(model.metadata)),
      scales_(quantisation_scales(model, nodes)) {
  // The TorchScript exporter follows the `state_dict`, in which a module's buffers come after its
  // parameters. A tool that has added types to the file may have changed the order.
  const bool is_in_order = provenance.is_torchscript() && model.graph.value_infos.empty();
  std::set<std::string_view> past_parameters;
  for (const StoredTensor& stored : model.graph.initialisers) {
    initialisers_[stored.name] = &stored;
    if (!is_in_order || is_made_up(stored.name)) continue;
    if (past_parameters.contains(module_of(stored.name))) late_.insert(stored.name);
    if (is_like(leaf_of(stored.name), {"mean", "std", "running_*", "inv_freq", "pe"}))
      past_parameters.insert(module_of(stored.name));
  }
}

bool Classifier::is_known(const std::string& name) const {
  return stated_.contains(name) || provenance_.sources(name).has_value() ||
         (provenance_.is_torchscript() && !is_made_up(name));
}

Classification Classifier::classify(const std::string& name, const Tensor& tensor, Use use) const {
  if (const auto stated = stated_.find(name); stated != stated_.end()) {
    return {stated->second, stated->second == Role::trained ? "" : "as the file's metadata says",
            false, stated->second == Role::buffer};
  }
  if (use == Use::statistic) return {Role::buffer, "a running statistic", false, true};
  if (const std::optional<Classification> classification = recorded(name, tensor, use))
    return *classification;
  return guessed(name, tensor, use);
}

std::optional<Classification> Classifier::recorded(const std::string& name, const Tensor& tensor,
                                                   Use use) const {
  const std::optional<ModuleTensors> sources = provenance_.sources(name);
  if (!sources) return std::nullopt;
  if (sources->empty()) return auxiliary(made_by_exporter);
  const ModuleTensor& source = *sources->front();
  if (source.path == name) {
    // Quantisation tools register the integers and their scales as parameters, with no gradient.
    if (source.is_parameter)
      return scales_.contains(name) ? auxiliary("a quantisation scale") : Classification();
    // A buffer stays settable, unless the passes gain from having it as a constant.
    const bool is_state = guessed(name, tensor, use).role == Role::trained;
    return Classification{is_state ? Role::buffer : Role::constant,
                          "no parameter, as the file says"};
  }
  if (!source.is_parameter) return constant("folded from no parameter, as the file says");
  if (scales_.contains(name)) return auxiliary("a quantisation scale");
  // A tensor of zeros or ones may owe only its shape to the parameter.
  const auto whole = initialisers_.find(source.path);
  const bool owes_shape = whole != initialisers_.end() && tensor.count() > 1 &&
                          is_uniform(tensor) && !is_uniform(to_tensor(*whole->second));
  return owes_shape ? auxiliary(made_by_exporter) : Classification();
}

Classification Classifier::guessed(const std::string& name, const Tensor& tensor, Use use) const {
  if (scales_.contains(name) && !name.ends_with("weight")) return auxiliary("a quantisation scale");
  if (use == Use::setting) return auxiliary("a setting of an operator");
  // PyTorch's exporters name a folded constant after its last op, or after the op that reads it.
  if (is_like(stem_of(name), {"_to_copy", "arange", "cos", "eye", "sin", "tril", "triu"}))
    return constant(made_by_exporter);
  if (is_like(name, {"onnx::Cos_*", "onnx::Sin_*", "*inv_freq"}) ||
      (!has_a_weights_name(name) && is_position_table(tensor)))
    return constant("a table for positions");
  if (late_.contains(name) && !has_a_weights_name(name))
    return constant("a buffer, by its place in the file");
  return use == Use::data ? guessed_for_data(name, tensor) : Classification();
}

Classification Classifier::guessed_for_data(const std::string& name, const Tensor& tensor) const {
  if (is_mask(tensor)) return auxiliary("a mask");
  if (has_a_weights_name(name)) return {};
  if (has_a_buffers_name(name)) return constant("a buffer, by its name");
  if (provenance_.has_signature() && name.starts_with("val_") &&
      (tensor.count() == 1 || has_few_values(tensor)))
    return auxiliary(made_by_exporter);
  if (provenance_.is_torchscript()) {
    // TorchScript keeps literals in Constant nodes, so a named initialiser belongs to a module.
    if (!is_made_up(name)) return {};
    if (is_like(name, {"onnx::Div_*", "onnx::Sub_*"})) return constant("a buffer, by its use");
    const bool is_new_norm = (name.starts_with("onnx::Mul_") && is_filled_with(tensor, 1)) ||
                             (name.starts_with("onnx::Add_") && is_filled_with(tensor, 0));
    if (is_new_norm && tensor.count() > 1) return {};
  }
  if (tensor.rank() == 0 || (tensor.count() == 1 && is_made_up(name))) return constant("a scalar");
  return is_made_up(name) && has_few_values(tensor) ? constant(made_by_exporter) : Classification();
}

}  // namespace gradcut::onnx
