// The tree of a module: adding members, listing and finding them, and recursive settings.

#include <algorithm>
#include <set>

#include "gradcut/error.hpp"
#include "nn/access.hpp"

namespace gradcut::nn {
namespace {

using detail::ModuleAccess;

template <class T>
[[noreturn]] void refuse_member(const Module& module, const std::string& kind,
                                const std::string& name, const std::vector<Named<T>>& known) {
  std::string names;
  for (const Named<T>& member : known) names += (names.empty() ? "" : ", ") + member.name;
  throw Error(ModuleAccess::describe(module) + " has no " + kind + " named " + name +
              (names.empty() ? "" : "; it has " + names));
}

std::vector<Named<Parameter>> slots_of(const Module& root, Recurse recurse, bool buffers) {
  std::vector<Named<Parameter>> found;
  std::set<const detail::ParameterState*> seen;
  const auto add = [&](const std::string& name, Parameter& parameter) {
    const detail::ParameterState& state = ModuleAccess::state(parameter);
    if (state.is_buffer == buffers && seen.insert(&state).second)
      found.push_back({name, parameter});
  };
  if (recurse == Recurse::yes) {
    ModuleAccess::walk_slots(root, add);
  } else {
    ModuleAccess::for_each_slot(root, "", add);
  }
  return found;
}

}  // namespace

void ModuleAccess::require_free(const Module& module, const std::string& name) {
  if (name.empty() || name.find_first_of(".@") != std::string::npos)
    throw Error("a member cannot be named \"" + name +
                "\": a name has no . or @, and is not empty");
  if (std::ranges::count(module.children_, name, &Module::Child::name) +
          std::ranges::count(module.slots_, name, &Module::Slot::name) >
      0) {
    throw Error(describe(module) + " already has a member named " + name);
  }
}

Parameter& ModuleAccess::add_slot(Module& module, const std::string& name, ParameterState state) {
  require_free(module, name);
  module.slots_.push_back(
      {name, std::unique_ptr<Parameter>(
                 new Parameter(&module, std::make_shared<ParameterState>(std::move(state))))});
  module.revision_.change();
  return *module.slots_.back().parameter;
}

Module::Module(Module&& other) noexcept
    : serial_(std::exchange(other.serial_, revision_.identity())),
      children_(std::move(other.children_)),
      slots_(std::move(other.slots_)),
      is_training_(other.is_training_),
      is_initialised_(other.is_initialised_),
      is_layer_(other.is_layer_) {
  ModuleAccess::swap(hooks_, other.hooks_);
  other.revision_.change();
  for (const Child& child : children_) {
    if (child.module->parent_ == &other) child.module->parent_ = this;
  }
  for (const Slot& slot : slots_) ModuleAccess::set_owner(*slot.parameter, this);
}

Module::~Module() {
  revision_.change();
  for (const Child& child : children_) release(*child.module);
}

void Module::adopt(const std::string& name, const std::shared_ptr<Module>& module) {
  ModuleAccess::require_free(*this, name);
  if (module == nullptr) throw Error("cannot add a null module as " + name);
  ModuleAccess::walk(*module, "", [&](const std::string& /*path*/, const Module& below) {
    if (&below == this)
      throw Error("cannot add " + name + " to " + ModuleAccess::describe(*this) +
                  ", which it contains");
  });
  children_.push_back({name, module});
  revision_.change();
  if (module->parent_ != nullptr) return;
  module->parent_ = this;
  module->revision_.change();
}

const std::vector<Module::Child>& Module::entries() const {
  revision_.watch();
  return children_;
}

bool Module::is_training() const {
  revision_.watch();
  return is_training_;
}

void Module::replace(const std::string& name, const std::shared_ptr<Module>& module) {
  const auto place = std::ranges::find(children_, name, &Child::name) - children_.begin();
  if (place == std::ssize(children_)) refuse_member(*this, "child", name, children());
  const Child old = children_[place];
  children_.erase(children_.begin() + place);
  try {
    adopt(name, module);
  } catch (...) {
    children_.insert(children_.begin() + place, old);
    throw;
  }
  std::rotate(children_.begin() + place, children_.end() - 1, children_.end());
  if (std::ranges::count(children_, old.module, &Child::module) == 0) release(*old.module);
}

void Module::release(Module& child) {
  if (child.parent_ != this) return;
  child.parent_ = nullptr;
  child.revision_.change();
}

Parameter& Module::add_parameter(const std::string& name, const Tensor& initial) {
  return ModuleAccess::add_slot(*this, name, {.tensor = initial});
}
Parameter& Module::add_buffer(const std::string& name, const Tensor& initial) {
  return ModuleAccess::add_slot(*this, name, {.tensor = initial, .is_buffer = true});
}
Parameter& Module::add_lazy_parameter(const std::string& name) {
  return ModuleAccess::add_slot(*this, name, {.tensor = {}, .is_lazy = true});
}
Parameter& Module::add_lazy_buffer(const std::string& name) {
  return ModuleAccess::add_slot(*this, name, {.tensor = {}, .is_buffer = true, .is_lazy = true});
}

std::vector<Named<Module>> Module::children() const {
  std::vector<Named<Module>> found;
  std::set<const Module*> seen;
  for (const auto& [name, module] : entries()) {
    if (seen.insert(module.get()).second) found.push_back({name, *module});
  }
  return found;
}

std::vector<Named<Module>> Module::modules() {
  std::vector<Named<Module>> found;
  std::set<const Module*> seen;
  ModuleAccess::walk(*this, "", [&](const std::string& path, const Module& module) {
    if (seen.insert(&module).second) found.push_back({path, const_cast<Module&>(module)});
  });
  return found;
}

std::vector<Named<Parameter>> Module::parameters(Recurse recurse) const {
  return slots_of(*this, recurse, false);
}
std::vector<Named<Parameter>> Module::buffers(Recurse recurse) const {
  return slots_of(*this, recurse, true);
}

Module& Module::child(const std::string& name) const {
  const std::size_t dot = name.find('.');
  const auto found = std::ranges::find(entries(), name.substr(0, dot), &Child::name);
  if (found == children_.end()) refuse_member(*this, "child", name.substr(0, dot), children());
  return dot == std::string::npos ? *found->module : found->module->child(name.substr(dot + 1));
}

Parameter& Module::parameter(const std::string& name) const {
  if (const std::size_t dot = name.rfind('.'); dot != std::string::npos)
    return child(name.substr(0, dot)).parameter(name.substr(dot + 1));
  std::vector<Named<Parameter>> own;
  ModuleAccess::for_each_slot(
      *this, "", [&](const std::string& key, Parameter& slot) { own.push_back({key, slot}); });
  const auto found = std::ranges::find(own, name, &Named<Parameter>::name);
  if (found == own.end()) refuse_member(*this, "parameter or buffer", name, own);
  return found->item;
}

void Module::train(bool training) {
  for (const auto& [name, module] : modules()) {
    if (std::exchange(module.is_training_, training) != training) module.revision_.change();
  }
}

// NOLINTBEGIN(readability-make-member-function-const): they change the members
void Module::freeze(bool frozen) {
  for (const auto& [name, parameter] : parameters()) parameter.freeze(frozen);
}

void Module::to(DType dtype) {
  if (!is_float(dtype))
    throw Error("a module's tensors can be converted to floats only, not " +
                gradcut::to_string(dtype));
  const auto changes = [&](const Parameter& parameter) {
    const Tensor& tensor = ModuleAccess::state(parameter).tensor;
    return !parameter.is_lazy() && is_float(tensor.dtype()) && tensor.dtype() != dtype;
  };
  // All parameters are checked first, so that an error leaves the module as it was.
  ModuleAccess::walk_slots(*this, [&](const std::string& /*name*/, const Parameter& parameter) {
    if (changes(parameter))
      ModuleAccess::require_unbound(parameter, "converted to " + gradcut::to_string(dtype));
  });
  ModuleAccess::walk_slots(*this, [&](const std::string& /*name*/, Parameter& parameter) {
    ModuleAccess::state(parameter).dtype = dtype;
    if (changes(parameter)) parameter.set(parameter.tensor().to(dtype));
  });
}
// NOLINTEND(readability-make-member-function-const)

std::string to_string(const Module& module) {
  std::string text;
  ModuleAccess::walk(module, "", [&](const std::string& path, const Module& member) {
    if (!path.empty())
      text += std::string(2 * (std::ranges::count(path, '.') + 1), ' ') +
              path.substr(path.rfind('.') + 1) + ": ";
    text += detail::type_name(member);
    ModuleAccess::for_each_slot(
        member, "", [&](const std::string& name, const Parameter& parameter) {
          const Tensor tensor = parameter.tensor();
          text += ", " + name + " " +
                  (parameter.is_lazy()
                       ? "lazy"
                       : gradcut::to_string(Type{tensor.dtype(), to_shape(tensor.sizes())}));
        });
    text += '\n';
  });
  return text;
}

}  // namespace gradcut::nn
