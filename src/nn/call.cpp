// Calling a module: its path, its lazy parameters, its hooks and its `forward`.

#include <algorithm>

#include "gradcut/autodiff.hpp"
#include "gradcut/error.hpp"
#include "nn/access.hpp"

namespace gradcut::nn {
namespace {

using detail::ModuleAccess;

/// Marks a module as the one whose `forward` is running, for as long as this guard lives.
class RunningModuleGuard {
 public:
  RunningModuleGuard(Program& program, const Module& module, const std::source_location* caller)
      : naming_(detail::Naming::of(program)),
        scope_(program, naming_.enter(program, module), caller) {
    naming_.opened(program);
  }
  RunningModuleGuard(const RunningModuleGuard&) = delete;
  RunningModuleGuard& operator=(const RunningModuleGuard&) = delete;
  ~RunningModuleGuard() { naming_.leave(); }

 private:
  detail::Naming& naming_;
  ModuleScope scope_;
};

Values through(const std::vector<detail::Hook>& hooks, Module& module, Values edited,
               const Values& seen) {
  for (const detail::Hook& hook : hooks) hook(module, edited, seen);
  return edited;
}

}  // namespace

Value Module::input_of(const Operand& operand) {
  const Value* value = std::get_if<Value>(&operand.content());
  if (value == nullptr) throw Error("a module takes Values, not numbers");
  return *value;
}

Value Module::operator()(const Operand& x) {
  const Values outputs = call({input_of(x)}, x.where());
  if (outputs.empty()) throw Error(ModuleAccess::describe(*this) + " returned nothing: use call()");
  return outputs[0];
}

Values Module::call(Values inputs, std::source_location where) {
  if (!inputs.empty() && !inputs[0].defined())
    throw Error("the first input of " + ModuleAccess::describe(*this) + " is undefined");
  const ProgramScope scope =
      inputs.empty() ? ProgramScope(current_program()) : ProgramScope(inputs[0]);
  const RunningModuleGuard running(current_program(), *this, is_layer_ ? &where : nullptr);
  inputs = through(detail::hooks_of(*this, detail::before_forward), *this, std::move(inputs), {});
  if (!is_initialised_) initialise(inputs);
  is_initialised_ = true;

  const auto run = [&](const Values& given) {
    return through(detail::hooks_of(*this, detail::after_forward), *this, forward_many(given),
                   given);
  };
  const std::vector<detail::Hook> before = detail::hooks_of(*this, detail::before_backward);
  const std::vector<detail::Hook> after = detail::hooks_of(*this, detail::after_backward);
  if (before.empty() && after.empty()) return run(inputs);
  GradientHooks hooks{
      .before = [&](const Values& seeds) { return through(before, *this, seeds, {}); }};
  if (!after.empty())
    hooks.after = [&](const Values& gradients, const Values& seeds) {
      return through(after, *this, gradients, seeds);
    };
  return with_hooks(inputs, run, hooks, where);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): overriders reassign it
Value Module::forward(Value /*x*/) {
  throw Error(ModuleAccess::describe(*this) + " has no forward: it cannot be called");
}

Values Module::forward_many(const Values& inputs) {
  if (inputs.size() != 1)
    throw Error(ModuleAccess::describe(*this) + " takes 1 input, not " +
                std::to_string(inputs.size()));
  return {forward(inputs[0])};
}

}  // namespace gradcut::nn
