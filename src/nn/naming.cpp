// Walking a tree of modules, and what its members are called.

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <typeinfo>

#include "nn/access.hpp"

namespace gradcut::nn::detail {

std::string dotted(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

std::string type_name(const Module& module) {
  const char* const mangled = typeid(module).name();
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name = plain ? plain.get() : mangled;
  name.erase(std::min(name.find('<'), name.size()));
  return name.substr(name.rfind(':') + 1);
}

void ModuleAccess::walk(const Module& module, const std::string& path, const VisitModule& visit) {
  visit(path, module);
  for (const auto& [name, child] : module.entries()) walk(*child, dotted(path, name), visit);
}

void ModuleAccess::for_each_slot(const Module& module, const std::string& path,
                                 const VisitParameter& visit) {
  for (const auto& [name, parameter] : module.slots_) {
    if (!state(*parameter).is_absent()) visit(dotted(path, name), *parameter);
  }
}

void ModuleAccess::walk_slots(const Module& root, const VisitParameter& visit) {
  walk(root, "",
       [&](const std::string& path, const Module& module) { for_each_slot(module, path, visit); });
}

const Module& ModuleAccess::root_of(const Module& module) {
  const Module* root = &module;
  while (root->parent_ != nullptr) root = root->parent_;
  return *root;
}

std::string ModuleAccess::describe(const Module& module) {
  std::string place;
  walk(root_of(module), "", [&](const std::string& path, const Module& other) {
    if (&other == &module && place.empty()) place = path;
  });
  return "the " + type_name(module) + (place.empty() ? "" : " at " + place);
}

Naming& Naming::of(Program& program) {
  std::any& notes = gradcut::detail::module_notes(program);
  return notes.has_value() ? std::any_cast<Naming&>(notes) : notes.emplace<Naming>();
}

void Naming::add_tree(Program& program, const Module& root) {
  std::string prefix;
  if (const auto known = names_.find(root.revision().identity()); known != names_.end()) {
    prefix = known->second;
  } else {
    std::set<std::string> taken;
    for (const auto& entry : names_) taken.insert(entry.second);
    bool clashes = false;
    ModuleAccess::walk_slots(root, [&](const std::string& name, const Parameter& parameter) {
      clashes |= !names_.contains(ModuleAccess::state(parameter).revision.identity()) &&
                 (taken.contains(name) || program.has_value(name));
    });
    ++trees_;
    if (clashes) prefix = "module" + std::to_string(trees_);
  }
  const auto add = [&](const gradcut::detail::Revision& revision, const std::string& name) {
    revision.watch();
    names_.emplace(revision.identity(), name);
  };
  ModuleAccess::walk(root, prefix, [&](const std::string& path, const Module& module) {
    add(module.revision(), path);
    ModuleAccess::for_each_slot(module, path,
                                [&](const std::string& name, const Parameter& parameter) {
                                  add(ModuleAccess::state(parameter).revision, name);
                                });
  });
}

const std::string& Naming::path(Program& program, const Module& module) {
  if (!names_.contains(module.revision().identity()))
    add_tree(program, ModuleAccess::root_of(module));
  return names_.at(module.revision().identity());
}

const std::string& Naming::name(Program& program, const Module& owner,
                                const ParameterState& state) {
  if (!names_.contains(state.revision.identity())) add_tree(program, ModuleAccess::root_of(owner));
  return names_.at(state.revision.identity());
}

}  // namespace gradcut::nn::detail
