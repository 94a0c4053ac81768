#include "io/onnx/import/weights.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/dtypes.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/storage.hpp"
#include "io/onnx/import/uses.hpp"
#include "io/onnx/roles.hpp"
#include "io/onnx/walk.hpp"

namespace gradcut::onnx {
namespace {

using Role = Initialiser::Role;

bool is_trainable(DType dtype) { return is_float(dtype) && !is_byte_float(dtype); }

bool fits_any(const std::vector<std::string>& patterns, std::string_view name) {
  return std::ranges::any_of(patterns,
                             [&](const std::string& pattern) { return matches(pattern, name); });
}

/// The numbers in a tensor, if there are two at most.
std::optional<std::set<double>> few_values(const Tensor& tensor) {
  std::set<double> values;
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const auto element = load<double>(view_of(tensor), i);
    values.insert(std::isnan(element) ? HUGE_VAL : element);
    if (values.size() > 2) return std::nullopt;
  }
  return values;
}

/// Why a float that is used as data is no parameter; empty if it is one.
std::string_view objection_to(const std::string& name, const Tensor& tensor) {
  const bool is_made_up =
      fits_any({"*::*", "/*", "val_*", "_v_*", "*onstant*", "const*", "scalar*"}, name);
  const std::optional<std::set<double>> values = few_values(tensor);
  if (values && !values->empty()) {
    const double largest = std::max(-*values->begin(), *values->rbegin());
    if (tensor.count() > 1 &&
        (largest >= 1e4 || (*values == std::set{0.0, 1.0} && tensor.count() > 3)))
      return "a mask";
  }
  if (fits_any({"*weight", "*bias", "*token"}, name)) return "";
  if (tensor.rank() == 0 || (tensor.count() == 1 && is_made_up)) return "a scalar";
  if (values && is_made_up) return "a constant that the exporter made";
  return fits_any({"*mask*", "*mean", "*std", "*running_var", "*inv_freq", "pe", "*.pe"}, name)
             ? "a buffer, by its name"
             : "";
}

Initialiser classify(const std::string& name, const Tensor& tensor, Use use,
                     const StatedRoles& stated, const ImportOptions& options) {
  Initialiser found{name, {tensor.dtype(), to_shape(tensor.sizes())}, Role::constant, ""};
  if (!is_trainable(tensor.dtype())) {
    found.reason = is_float(tensor.dtype()) ? "a quantised float" : "not a float";
    if (std::ranges::count(options.train, name) > 0)
      fail("cannot train {} {}: it is {}", printable(name), type_text(tensor), found.reason);
    return found;
  }
  if (use == Use::setting) found.reason = "a setting of an operator";
  if (use == Use::data) found.reason = objection_to(name, tensor);
  // PyTorch names a folded constant after its last op.
  const std::string stem = name.substr(0, name.find_last_not_of("_0123456789") + 1);
  if (fits_any({"_to_copy", "arange", "cos", "eye", "sin", "tril", "triu"}, stem))
    found.reason = "a constant that the exporter made";
  if (use == Use::statistic) {
    found.role = Role::buffer;
    found.reason = "a running statistic";
  }
  if (const auto role = stated.find(name); role != stated.end()) {
    found.role = role->second;
    found.reason = found.role == Role::trained ? "" : "as the file's metadata says";
  }
  // A pattern such as `*` should not make parameters of statistics; only their own names do.
  const bool is_asked_for = found.role == Role::buffer ? std::ranges::count(options.train, name) > 0
                                                       : fits_any(options.train, name);
  if (!found.reason.empty() && !is_asked_for) return found;
  const bool is_frozen = fits_any(options.freeze, name);
  return {name, found.type, is_frozen ? Role::frozen : Role::trained,
          is_frozen ? "frozen on request" : ""};
}

/// A matrix of one number, or a symmetric one, says nothing about where it came from.
bool could_be_tied(const Tensor& matrix) {
  if (matrix.rank() != 2 || matrix.count() == 0) return false;
  const std::optional<std::set<double>> values = few_values(matrix);
  return matrix.count() == 1 || !values || values->size() > 1;
}

bool are_transposes(const Tensor& a, const Tensor& b) {
  return identical(a, b.transpose()) && (a.count() == 1 || !identical(a, b));
}

/// Its type and its first row, which few others share.
std::string key_of(const Tensor& matrix) {
  return type_text(matrix) + to_bytes(matrix.slice(0, 0, 1));
}

/// Whether it is one weight, or equal ones that were merged, only the user can tell.
void note_sharing(Weights& weights, const NodeList& nodes) {
  std::map<std::string_view, std::size_t> readers;
  for (const Node* node : nodes) {
    for (const std::string& input : node->inputs)
      readers[input] += node->op == "Identity" || node->op == "Shape" ? 0 : 1;
  }
  for (Initialiser& entry : weights.initialisers) {
    if (entry.reason.empty() && readers[entry.name] > 1)
      entry.reason = fmt::format("shared by {} nodes", readers[entry.name]);
  }
}

void find_transposes(Weights& weights, const std::map<std::string, Tensor>& in_file,
                     const ImportOptions& options) {
  const auto is_free = [](const Initialiser& entry) {
    return entry.role == Role::trained || entry.role == Role::frozen;
  };
  std::multimap<std::string, Initialiser*> earlier;
  for (auto second = weights.initialisers.begin(); second != weights.initialisers.end(); ++second) {
    const Tensor& matrix = in_file.at(second->name);
    if (!is_free(*second) || !could_be_tied(matrix)) continue;
    const auto [begin, end] = earlier.equal_range(key_of(matrix.transpose()));
    const auto found = std::find_if(begin, end, [&](const auto& other) {
      return !second->reason.starts_with("untied") && is_free(*other.second) &&
             are_transposes(in_file.at(other.second->name), matrix);
    });
    Initialiser* const first = found == end ? nullptr : found->second;
    earlier.emplace(key_of(matrix), &*second);
    if (first == nullptr) continue;
    weights.transposed.emplace_back(first->name, second->name);
    if (!options.tie) continue;
    if (options.examples.contains(second->name))
      fail("{} is tied to {}: replace that one", printable(second->name), printable(first->name));
    if (second->role == Role::frozen)
      std::tie(first->role, first->reason) = std::tie(second->role, second->reason);
    second->role = Role::tied;
    second->reason = "the transpose of " + first->name;
  }
}

void refuse_idle_patterns(const std::vector<std::string>& patterns,
                          const std::vector<std::string>& names) {
  for (const std::string& pattern : patterns) {
    if (pattern == "*" ||
        std::ranges::any_of(names, [&](const std::string& name) { return matches(pattern, name); }))
      continue;
    fail("no initialiser is named like {}{}", printable(pattern), suggestion(pattern, names));
  }
}

}  // namespace

DType converted(DType dtype, const ImportOptions& options) {
  return is_trainable(dtype) ? options.floats.value_or(dtype) : dtype;
}

Weights sort_weights(const Model& model, const NodeList& nodes,
                     const std::vector<std::string>& outputs, const ImportOptions& options) {
  std::vector<std::string> names;
  std::map<std::string, std::function<Tensor()>> loaders;
  const auto add = [&](const std::string& name, std::function<Tensor()> loader) {
    names.push_back(name);
    if (!loaders.emplace(name, std::move(loader)).second)
      fail("two initialisers are named {}", printable(name));
  };
  std::set<std::string> floats;
  for (const StoredTensor& stored : model.graph.initialisers) {
    add(stored.name, [&stored] { return to_tensor(stored); });
    if (is_trainable(dtype_for(stored.element).value_or(i64))) floats.insert(stored.name);
  }
  for (const SparseTensor& sparse : model.graph.sparse_initialisers)
    add(sparse.values.name, [&sparse] { return to_tensor(sparse); });

  std::map<std::string, std::string> copy_of;
  Weights weights;
  std::set<std::string>& copies = weights.copies;
  for (const Node* node : nodes) {
    if (!options.untie || node->op != "Identity" || !is_standard(node->domain) ||
        node->inputs.size() != 1 || node->outputs.size() != 1)
      continue;
    if (!floats.contains(node->inputs[0]) || std::ranges::count(outputs, node->outputs[0]) > 0)
      continue;
    copy_of[node->outputs[0]] =
        copy_of.contains(node->inputs[0]) ? copy_of[node->inputs[0]] : node->inputs[0];
    add(node->outputs[0], loaders[node->inputs[0]]);
    floats.insert(node->outputs[0]);
    copies.insert(node->outputs[0]);
  }
  refuse_idle_patterns(options.train, names);
  refuse_idle_patterns(options.freeze, names);

  std::map<std::string, Tensor> originals;
  const StatedRoles stated = stated_roles(model.metadata);
  std::map<std::string, Use> uses = find_uses(model, nodes, outputs, copies);
  for (const std::string& name : names) {
    if (uses[name] == Use::none && std::ranges::count(options.train, name) == 0) continue;
    Tensor tensor = loaders[name]();
    originals[name] = tensor;
    const bool follows_original = copies.contains(name) && !options.examples.contains(name);
    if (const auto example = options.examples.find(follows_original ? copy_of[name] : name);
        example != options.examples.end()) {
      const Tensor& given = example->second;
      if (given.dtype() != tensor.dtype() || given.sizes() != tensor.sizes())
        fail("the initialiser {} is {}, so {} cannot replace it", printable(name),
             type_text(tensor), type_text(given));
      tensor = given.clone();
    }
    tensor = weights.tensors[name] = tensor.to(converted(tensor.dtype(), options));
    Initialiser& entry =
        weights.initialisers.emplace_back(classify(name, tensor, uses[name], stated, options));
    if (!copies.contains(name)) continue;
    if (entry.role != Role::constant) weights.untied.emplace_back(name, copy_of[name]);
    if (entry.reason.empty()) entry.reason = "untied from " + copy_of[name];
  }
  note_sharing(weights, nodes);
  find_transposes(weights, originals, options);
  return weights;
}

}  // namespace gradcut::onnx
