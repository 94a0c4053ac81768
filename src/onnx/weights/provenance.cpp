#include "onnx/weights/provenance.hpp"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/fail.hpp"

namespace gradcut::onnx {
namespace {

constexpr std::string_view signature_key = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr std::string_view kind_key = "pkg.torch.export.graph_signature.InputSpec.kind";
constexpr std::string_view folded_key = "pkg.onnxscript.optimizer.folded_from";
constexpr std::string_view call_key = "pkg.torch.onnx.fx_node";
constexpr std::string_view scopes_key = "pkg.torch.onnx.name_scopes";

const std::string* text_of(const Properties& metadata, std::string_view key) {
  const auto found = std::ranges::find(metadata, key, &Property::key);
  return found == metadata.end() ? nullptr : &found->value;
}

/// The texts between single quotes, as in Python's `['a.weight', 'val_3']`.
std::vector<std::string> items_in_quotes(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream pieces(text);
  for (std::string piece; std::getline(pieces, piece, '\'') && std::getline(pieces, piece, '\'');)
    items.push_back(piece);
  return items;
}

}  // namespace

Provenance::Provenance(const Model& model) {
  const std::string* signature = text_of(model.graph.metadata, signature_key);
  if (signature != nullptr) read_signature(*signature);
  for (const ValueInfo& value : model.graph.value_infos) read_facts(value.name, value.metadata);
  for (const ValueInfo& value : model.graph.inputs) read_facts(value.name, value.metadata);
  for (const StoredTensor& stored : model.graph.initialisers)
    read_facts(stored.name, stored.metadata);
  for (const auto& entry : folded_from_) {
    for (const ModuleTensor* source : entry.second) stored_.insert(source->path);
  }
  for (const StoredTensor& stored : model.graph.initialisers) stored_.insert(stored.name);
  for (const Node& node : model.graph.nodes) {
    if (node.op == "Identity") stored_.insert(node.outputs.begin(), node.outputs.end());
  }
  // The dynamo exporter's node names identify it even after a tool has stripped the metadata.
  is_torchscript_ = model.producer == "pytorch" && signature == nullptr &&
                    std::ranges::none_of(model.graph.nodes, [](const Node& node) {
                      return node.name.starts_with("node_");
                    });
}

void Provenance::read_signature(const std::string& text) {
  // Each tensor has a line such as: p_fc_weight: PARAMETER target='fc.weight'
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::string placeholder;
    std::string kind;
    std::istringstream(line) >> placeholder >> kind;
    const std::vector<std::string> targets = items_in_quotes(line);
    if (!placeholder.ends_with(':') || targets.empty() ||
        (kind != "PARAMETER" && kind != "BUFFER" && kind != "CONSTANT_TENSOR"))
      continue;
    placeholder.pop_back();
    tensors_[targets[0]] = {targets[0], kind == "PARAMETER", placeholder};
    by_placeholder_[placeholder] = in_order_.emplace_back(&tensors_[targets[0]]);
  }
}

void Provenance::read_facts(const std::string& name, const Properties& metadata) {
  if (const std::string* kind = text_of(metadata, kind_key);
      kind != nullptr && *kind != "USER_INPUT")
    tensors_.try_emplace(name, ModuleTensor{name, *kind == "PARAMETER"});
  const std::string* list = text_of(metadata, folded_key);
  if (list == nullptr || !has_signature()) return;
  ModuleTensors& sources = folded_from_[name] = {};
  for (const std::string& source : items_in_quotes(*list)) {
    if (const auto found = tensors_.find(source); found != tensors_.end())
      sources.push_back(&found->second);
  }
  if (has_parameter(sources))
    std::erase_if(sources, [](const ModuleTensor* source) { return !source->is_parameter; });
}

std::optional<ModuleTensors> Provenance::sources(const std::string& name) const {
  if (const auto own = tensors_.find(name); own != tensors_.end())
    return ModuleTensors{&own->second};
  const auto folded = folded_from_.find(name);
  return folded == folded_from_.end() ? std::nullopt : std::optional(folded->second);
}

std::optional<AtenCall> Provenance::call_of(const Node& node) const {
  // The text is like: %linear : [num_users=1] = call_function[...](args = (%x, %p_fc_weight), ...
  const std::string* text = text_of(node.metadata, call_key);
  if (text == nullptr) return std::nullopt;
  AtenCall call{.text = *text};
  if (text->starts_with('%')) call.name = call.text.substr(1, text->find(' ') - 1);
  for (std::size_t at = text->find('%', 1); at != std::string::npos; at = text->find('%', at + 1)) {
    const std::string_view rest = call.text.substr(at + 1);
    const std::string_view name = rest.substr(0, rest.find_first_of(",)]}% "));
    if (const auto found = by_placeholder_.find(name); found != by_placeholder_.end()) {
      call.state.push_back(found->second);
    } else {
      call.values.push_back(name);
    }
  }
  return call;
}

ValueInfo folded_value(const StoredTensor& like, const std::string& name,
                       const ModuleTensor* source) {
  ValueInfo value;
  value.name = name;
  TypeInfo& type = value.type.emplace();
  type.kind = TypeInfo::Kind::tensor;
  type.element = like.element;
  std::vector<Dimension>& dims = type.shape.emplace();
  for (const std::int64_t size : like.dims) dims.push_back({size, "", ""});
  value.metadata.push_back(
      {std::string(folded_key), source == nullptr ? "[]" : "['" + source->path + "']"});
  return value;
}

Properties call_metadata(const AtenCall& call, const std::string& module) {
  std::string arguments;
  for (const std::string_view value : call.values) arguments += fmt::format("%{}, ", value);
  for (const ModuleTensor* tensor : call.state)
    arguments += fmt::format("%{}, ", tensor->placeholder);
  return {{std::string(call_key), fmt::format("%{} : (args = ({}))", call.name, arguments)},
          {std::string(scopes_key), fmt::format("['', '{}', '{}']", module, call.name)}};
}

bool has_parameter(const ModuleTensors& tensors) {
  return std::ranges::any_of(tensors, &ModuleTensor::is_parameter);
}

std::string_view leaf_of(std::string_view path) { return path.substr(path.rfind('.') + 1); }

std::string_view module_of(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string_view stem_of(std::string_view name) {
  return name.substr(0, name.find_last_not_of("#_0123456789") + 1);
}

bool is_piece(std::string_view name) {
  constexpr auto ops =
      std::to_array<std::string_view>({"chunk", "getitem", "narrow", "select", "slice", "split"});
  return std::ranges::any_of(ops, [&](std::string_view op) { return name.starts_with(op); });
}

}  // namespace gradcut::onnx
