#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "gradcut/detail/inner.hpp"
#include "gradcut/value.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

class Module;

/// The handle of a hook. The hook stays until `remove` is called, even if the handle is destroyed.
class HookHandle {
 public:
  /// Removes the hook.
  void remove() const;

 private:
  friend class ModuleHooks;
  std::weak_ptr<detail::HookList> list_;
  std::uint64_t number_ = 0;
};

/// Hooks are called while a module is traced, the global ones first and then in the order added.
/// They may replace the Values that they are given. The ops that a backward hook emits run in
/// backward, on the gradients of floating-point inputs and outputs.
class ModuleHooks {
 public:
  ModuleHooks();
  ModuleHooks(const ModuleHooks&) = delete;
  ModuleHooks& operator=(const ModuleHooks&) = delete;

  HookHandle before_forward(std::function<void(Module&, Values& inputs)> hook);
  HookHandle after_forward(
      std::function<void(Module&, const Values& inputs, Values& outputs)> hook);
  HookHandle before_backward(std::function<void(Module&, Values& seeds)> hook);
  HookHandle after_backward(
      std::function<void(Module&, Values& gradients, const Values& seeds)> hook);

 private:
  friend struct detail::ModuleAccess;
  /// `hook` gets the Values that it may edit, and those that it may only read.
  HookHandle add(int kind, std::function<void(Module&, Values&, const Values&)> hook);

  std::shared_ptr<detail::HookList> list_;
};

/// The hooks that apply to every module.
ModuleHooks& global_hooks();

}  // namespace gradcut::nn
#pragma GCC visibility pop
