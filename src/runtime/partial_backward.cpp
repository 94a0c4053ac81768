// A backward call that omits some seeds. It runs its own plan, without the work for those seeds.
// That plan reads the saved values in place in the tape's scope, and never writes to them.
#include <algorithm>

#include "base/storage.hpp"
#include "runtime/engine.hpp"

namespace gradcut::runtime {
namespace {

/// Binds the sources of the partial plan: the saved values, and then the seeds.
void bind_partial(Scope& partial, Scope& tape, const Slots& seeds) {
  const plan::Plan& whole = tape.executable->plan;
  const plan::Plan& plan = partial.executable->plan;
  for (std::size_t i = 0; i < plan.sources.size(); ++i) {
    const plan::Port& port = plan.sources[i];
    if (port.buffer == ir::none) continue;
    if (i < whole.saved.size()) {
      partial.bind_saved(port, i, tape, whole.slots[whole.saved[i]]);
    } else {
      const Tensor& seed = *seeds[whole.seeds[i - whole.saved.size()].output];
      partial.bind(port, i, seed, Scope::Role::argument, false);
    }
  }
  if (plan.random_key != ir::none)
    partial.frame.buffers[plan.random_key] = tape.frame.buffers[whole.random_key];
}

}  // namespace

Results Engine::backward_without_seeds(Lease& lease, Retain retain) {
  Scope& scope = *lease;
  const std::shared_ptr<ResultBlock> block =
      bind_gradients(scope, scope.executable->plan.gradients);
  for (const Tensor& gradient : block->tensors) {
    if (!gradient.defined()) continue;
    if (is_gpu(gradient.device())) {
      copy_tensor(zeros(gradient.sizes(), gradient.dtype()), gradient, scope.queue());
    } else {
      fill_elements(view_of(gradient), 0);
    }
  }
  if (retain == Retain::no) lease.reset();
  return CallAccess::make_results(block);
}

Results Engine::partial_backward(Lease& lease, const Slots& seeds, Retain retain) {
  Scope& tape = *lease;
  const Executable& whole = *tape.executable;
  const auto compile = [&](const std::vector<bool>& is_seeded) {
    return compile_partial_backward(whole, is_seeded, plans_->options, plans_->target());
  };
  const Lease partial(
      plans_->cache.take(plans_->cache.find_or_compile_partial(whole, seeds, std::cref(compile)))
          .release(),
      {shared_from_this()});
  const auto call_lock = partial->begin_call();
  partial->context.checker = plans_->checker.get();
  const std::shared_ptr<ResultBlock> block =
      bind_gradients(*partial, partial->executable->plan.outputs);

  // An error from here on consumes the tape, as it does in a call with all seeds.
  Lease running = std::move(lease);
  {
    const StateLock::Guard guard(lock_, StateLock::Access::read);
    tape.check_held();
    tape.follow_held();
    bind_partial(*partial, tape, seeds);
    partial->run(Half::forward);
    tape.check_held();  // detects a concurrent write by another thread
  }
  if (retain == Retain::yes) lease = std::move(running);
  return CallAccess::make_results(block);
}

}  // namespace gradcut::runtime
