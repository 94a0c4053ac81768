#include "runtime/interpreter.hpp"

#include "backend/threads.hpp"
#include "base/fail.hpp"
#include "runtime/checker.hpp"

namespace gradcut::runtime {
namespace {

using backend::Kernel;
using backend::Launch;
using Step = Executable::Step;

void resolve_operands(Frame& frame, const Step& step) {
  const std::vector<Executable::Operand>& operands = frame.executable.operands;
  for (std::size_t i = step.first_operand; i < step.first_operand + step.operand_count; ++i) {
    const auto [buffer, offset] = operands[i];
    frame.operands[i] = buffer == ir::none ? nullptr : frame.buffers[buffer] + offset;
  }
}

Launch launch_for(Frame& frame, const Step& step, std::size_t worker) {
  const plan::BufferId workspace = step.planned->workspace;
  return {frame.operands.data() + step.first_operand,
          workspace == ir::none ? nullptr : frame.buffers[workspace],
          frame.surroundings.scratch + worker * frame.surroundings.scratch_stride, &frame};
}

template <class Run>
void naming_the_op(const Step& step, const Run& run) {
  try {
    run();
  } catch (const Error& error) {
    fail("{}: {}", ir::describe(*step.planned->node), error.what());
  }
}

/// The tasks of all the steps share one fork and join for each phase.
void run_in_parallel(Frame& frame, std::span<const Step> steps) {
  for (std::size_t phase = 0; phase < Kernel::phases; ++phase) {
    std::size_t tasks = 0;
    for (const Step& step : steps) tasks += step.kernel->tasks[phase];
    const auto run = [&](std::size_t worker, std::size_t task) {
      const Step* step = steps.data();
      while (task >= step->kernel->tasks[phase]) task -= step++->kernel->tasks[phase];
      naming_the_op(*step,
                    [&] { step->kernel->run(launch_for(frame, *step, worker), phase, task); });
    };
    if (tasks == 1) run(0, 0);
    if (tasks > 1) backend::run_tasks(frame.executable.workers, tasks, run);
  }
}

}  // namespace

void run_serially(const Kernel& kernel, const Launch& launch) {
  for (std::size_t phase = 0; phase < Kernel::phases; ++phase) {
    for (std::size_t task = 0; task < kernel.tasks[phase]; ++task) kernel.run(launch, phase, task);
  }
}

void interpret(Frame& frame, Half half) {
  Checker* const checker = frame.surroundings.checker;
  const Executable& executable = frame.executable;
  const plan::Plan& plan = executable.plan;
  const bool is_forward = half == Half::forward;
  const std::size_t end = is_forward ? plan.first_backward_stage : plan.stage_count();
  for (std::size_t stage = is_forward ? 0 : plan.first_backward_stage; stage < end; ++stage) {
    const std::span steps(executable.steps.data() + plan.stage_starts[stage],
                          executable.steps.data() + plan.stage_starts[stage + 1]);
    for (const Step& step : steps) resolve_operands(frame, step);
    const Step& first = steps.front();
    if (checker != nullptr) {
      naming_the_op(first, [&] { checker->run(plan, first, launch_for(frame, first, 0)); });
    } else if (executable.workers == 1 || (steps.size() == 1 && first.kernel->is_serial())) {
      naming_the_op(first, [&] { run_serially(*first.kernel, launch_for(frame, first, 0)); });
    } else {
      run_in_parallel(frame, steps);
    }
  }
}

}  // namespace gradcut::runtime
