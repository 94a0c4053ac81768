// Saving and loading the tensors of a tree of modules.

#include <map>
#include <set>

#include "gradcut/error.hpp"
#include "nn/access.hpp"

namespace gradcut::nn {

using detail::ModuleAccess;

std::string to_string(const LoadReport& report) {
  std::string text;
  const auto add = [&](const char* title, const std::vector<std::string>& entries) {
    for (std::size_t i = 0; i < entries.size(); ++i) {
      text += i > 0 ? ", " : (text.empty() ? "" : "; ") + std::string(title) + ": ";
      text += entries[i];
    }
  };
  add("missing", report.missing);
  add("unexpected", report.unexpected);
  add("misshapen", report.misshapen);
  return text.empty() ? "all keys fit" : text;
}

StateDict Module::state_dict() const {
  StateDict tensors;
  // The names of a shared tensor share one copy.
  std::map<const detail::ParameterState*, Tensor> copies;
  ModuleAccess::walk_slots(*this, [&](const std::string& name, const Parameter& parameter) {
    if (parameter.is_lazy())
      throw Error("the lazy parameter " + name + " has no size yet: call its module first");
    const detail::ParameterState& state = ModuleAccess::state(parameter);
    Tensor& copy = copies[&state];
    if (!copy.defined()) copy = state.tensor.clone();
    tensors[name] = copy;
  });
  return tensors;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the members
LoadReport Module::load_state_dict(const StateDict& tensors, Strict strict) {
  LoadReport report;
  std::set<std::string> known;
  std::set<const detail::ParameterState*> offered;
  std::vector<std::pair<Parameter*, Tensor>> loads;
  ModuleAccess::walk_slots(*this, [&](const std::string& name, Parameter& parameter) {
    known.insert(name);
    const auto found = tensors.find(name);
    if (found == tensors.end() || !found->second.defined()) return;
    offered.insert(&ModuleAccess::state(parameter));
    const Tensor& given = found->second;
    if (parameter.is_lazy() || given.sizes() == parameter.tensor().sizes()) {
      // A copy, since the tensors may be this module's own under other names.
      loads.emplace_back(&parameter, given.clone());
    } else {
      report.misshapen.push_back(name + " is " + gradcut::to_string(given.sizes()) + ", not " +
                                 gradcut::to_string(parameter.tensor().sizes()));
    }
  });
  ModuleAccess::walk_slots(*this, [&](const std::string& name, const Parameter& parameter) {
    if (!offered.contains(&ModuleAccess::state(parameter))) report.missing.push_back(name);
  });
  for (const auto& entry : tensors) {
    if (!known.contains(entry.first)) report.unexpected.push_back(entry.first);
  }
  if (strict == Strict::yes && !report.is_complete()) {
    throw Error("nothing was loaded into " + ModuleAccess::describe(*this) + ": " +
                to_string(report));
  }
  for (const auto& [parameter, tensor] : loads) {
    if (parameter->is_lazy()) {
      parameter->set(is_float(tensor.dtype()) ? tensor.to(ModuleAccess::state(*parameter).dtype)
                                              : tensor);
    } else {
      parameter->tensor().copy_from(tensor);
    }
  }
  return report;
}

}  // namespace gradcut::nn
