#include "gradcut/error.hpp"
#include "nn/access.hpp"

namespace gradcut::nn {
namespace {

template <class Function>
Function required(Function hook) {
  if (!hook) throw Error("a hook needs a function");
  return hook;
}

}  // namespace

void HookHandle::remove() const {
  const std::shared_ptr<detail::HookList> list = list_.lock();
  if (list == nullptr) return;
  const std::scoped_lock lock(list->mutex);
  if (std::erase_if(list->entries, [&](const auto& entry) { return entry.number == number_; }) > 0)
    list->revision.change();
}

ModuleHooks::ModuleHooks() : list_(std::make_shared<detail::HookList>()) {}

HookHandle ModuleHooks::add(int kind, detail::Hook hook) {
  const std::scoped_lock lock(list_->mutex);
  HookHandle handle;
  handle.list_ = list_;
  handle.number_ = ++list_->added;
  list_->entries.push_back({handle.number_, kind, std::move(hook)});
  list_->revision.change();
  return handle;
}

HookHandle ModuleHooks::before_forward(std::function<void(Module&, Values&)> hook) {
  return add(detail::before_forward,
             [hook = required(std::move(hook))](Module& module, Values& inputs,
                                                const Values& /*seen*/) { hook(module, inputs); });
}

HookHandle ModuleHooks::after_forward(std::function<void(Module&, const Values&, Values&)> hook) {
  return add(detail::after_forward, [hook = required(std::move(hook))](
                                        Module& module, Values& outputs, const Values& inputs) {
    hook(module, inputs, outputs);
  });
}

HookHandle ModuleHooks::before_backward(std::function<void(Module&, Values&)> hook) {
  return add(detail::before_backward,
             [hook = required(std::move(hook))](Module& module, Values& seeds,
                                                const Values& /*seen*/) { hook(module, seeds); });
}

HookHandle ModuleHooks::after_backward(std::function<void(Module&, Values&, const Values&)> hook) {
  return add(detail::after_backward, required(std::move(hook)));
}

ModuleHooks& global_hooks() {
  static ModuleHooks hooks;
  return hooks;
}

std::vector<detail::Hook> detail::hooks_of(Module& module, HookKind kind) {
  std::vector<Hook> hooks;
  for (const ModuleHooks* owner : {&global_hooks(), &module.hooks()}) {
    HookList& list = ModuleAccess::list(*owner);
    const std::scoped_lock lock(list.mutex);
    list.revision.watch(true);
    for (const HookList::Entry& entry : list.entries) {
      if (entry.kind == kind) hooks.push_back(entry.hook);
    }
  }
  return hooks;
}

}  // namespace gradcut::nn
