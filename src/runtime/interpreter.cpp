#include "runtime/interpreter.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "gradcut/cancel.hpp"
#include "runtime/checker.hpp"
#include "runtime/profiler.hpp"
#include "runtime/state_lock.hpp"

namespace gradcut::runtime {
namespace {

using backend::Kernel;
using backend::Launch;
using Step = Executable::Step;
using Steps = std::span<const Step>;

class Interpreter {
 public:
  explicit Interpreter(Frame& frame)
      : frame_(frame), executable_(frame.executable), context_(frame.context) {}

  void run(Half half) const {
    const plan::Plan& plan = executable_.plan;
    const bool is_forward = half == Half::forward;
    const std::size_t end = is_forward ? plan.first_backward_stage : plan.stage_count();
    for (std::size_t stage = is_forward ? 0 : plan.first_backward_stage; stage < end; ++stage) {
      if (!is_forward || stage <= executable_.first_writing_stage) detail::throw_if_cancelled();
      const Steps steps(executable_.steps.data() + plan.stage_starts[stage],
                        executable_.steps.data() + plan.stage_starts[stage + 1]);
      for (const Step& step : steps) resolve_operands(step);
      if (context_.profiler != nullptr) context_.profiler->begin_stage();
      if (context_.checker != nullptr) {
        run_step_guarded(steps[0], 0,
                         [&] { context_.checker->run(plan, steps[0], launch(steps[0], 0)); });
      } else if (plan.bands[stage].count > 0) {
        run_bands(steps, plan.bands[stage]);
      } else {
        for (std::size_t phase = 0; phase < Kernel::phases; ++phase) run_phase(steps, phase, false);
      }
      if (context_.profiler != nullptr) context_.profiler->end_stage(executable_, stage);
    }
  }

 private:
  void resolve_operands(const Step& step) const {
    for (std::size_t i = step.first_operand; i < step.first_operand + step.operand_count; ++i) {
      const auto [buffer, offset, unit_bytes] = executable_.operands[i];
      frame_.operands[i] =
          buffer == ir::none || unit_bytes != 0 ? nullptr : frame_.buffers[buffer] + offset;
    }
  }

  Launch launch(const Step& step, std::size_t worker) const {
    const plan::BufferId workspace = step.planned->workspace;
    return {frame_.operands.data() + step.first_operand,
            workspace == ir::none ? nullptr : frame_.buffers[workspace],
            context_.scratch + worker * context_.scratch_stride, &frame_};
  }

  /// Times the work if there is a profiler, and names the op in an error.
  template <class Work>
  void run_step_guarded(const Step& step, std::size_t worker, const Work& work) const {
    try {
      const double begin = context_.profiler == nullptr ? 0 : context_.profiler->now();
      work();
      if (context_.profiler != nullptr) context_.profiler->note(executable_, step, worker, begin);
    } catch (const Error& error) {
      fail("{}: {}", ir::describe(*step.planned->node), error.what());
    }
  }

  template <class Run>
  void parallel_for(std::size_t tasks, const Run& run) const {
    if (tasks > 1 && context_.team != nullptr) {
      // A custom op on a helper thread may call a Function, which must not wait for this call.
      const StateLock::Guard* const guard = StateLock::innermost();
      context_.team->run(tasks, [&](std::size_t worker, std::size_t task) {
        const StateLock::Delegation delegation(guard);
        run(worker, task);
      });
    } else {
      for (std::size_t task = 0; task < tasks; ++task) run(0, task);
    }
  }

  /// Runs one phase of all the steps, whose tasks go to the team as one job.
  void run_phase(Steps steps, std::size_t phase, bool setups_only) const {
    const auto tasks_of = [&](const Step& step) {
      const bool is_done = phase == 0 && step.planned->sets_up_once && !frame_.is_fresh;
      return is_done || (setups_only && !step.planned->partition.has_setup)
                 ? 0
                 : step.kernel->tasks[phase];
    };
    std::size_t tasks = 0;
    for (const Step& step : steps) tasks += tasks_of(step);
    parallel_for(tasks, [&](std::size_t worker, std::size_t task) {
      const Step* step = steps.data();
      while (task >= tasks_of(*step)) task -= tasks_of(*step++);
      run_step_guarded(*step, worker,
                       [&] { step->kernel->run(launch(*step, worker), phase, task); });
    });
  }

  void run_bands(Steps steps, const plan::Bands& bands) const {
    run_phase(steps, 0, true);
    // With fewer tasks than threads, the memory for local buffers is indexed by task, not by
    // thread.
    const std::size_t tasks = bands.workers >= context_.workers ? bands.count : bands.workers;
    const auto edge = [&](std::size_t band) {
      const std::int64_t blocks = ceil_div(bands.units, bands.grain);
      const auto count = static_cast<std::int64_t>(bands.count);
      return std::min(blocks * static_cast<std::int64_t>(band) / count * bands.grain, bands.units);
    };
    parallel_for(tasks, [&](std::size_t worker, std::size_t task) {
      std::byte* const memory = frame_.buffers[bands.memory] +
                                (tasks == bands.workers ? task : worker) * bands.bytes_each;
      for (std::size_t band = bands.count * task / tasks; band < bands.count * (task + 1) / tasks;
           ++band) {
        for (const Step& step : steps)
          run_band(step, worker, memory, edge(band), edge(band + 1), bands.units);
      }
    });
    for (const Step& step : steps) {
      if (step.planned->partition.has_finish) run_phase({&step, 1}, 1, false);
    }
  }

  void run_band(const Step& step, std::size_t worker, std::byte* memory, std::int64_t begin,
                std::int64_t end, std::int64_t units) const {
    std::array<void*, plan::Partition::most_operands> operands;
    Launch own = launch(step, worker);
    for (std::size_t i = 0; i < step.operand_count; ++i) {
      const auto [buffer, offset, unit_bytes] = executable_.operands[step.first_operand + i];
      operands[i] = own.operands[i];
      if (unit_bytes == 0) continue;
      // Point at where the whole buffer would begin, so that kernels need not know that it is
      // local.
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      operands[i] = reinterpret_cast<void*>(reinterpret_cast<std::intptr_t>(memory) + offset -
                                            begin * unit_bytes);
    }
    own.operands = operands.data();
    const std::int64_t each = step.planned->partition.units / units;
    run_step_guarded(step, worker, [&] { step.kernel->run_units(own, begin * each, end * each); });
  }

  Frame& frame_;
  const Executable& executable_;
  const ExecutionContext& context_;
};

}  // namespace

void run_serially(const Kernel& kernel, const Launch& launch) {
  for (std::size_t phase = 0; phase < Kernel::phases; ++phase) {
    for (std::size_t task = 0; task < kernel.tasks[phase]; ++task) kernel.run(launch, phase, task);
  }
}

void interpret(Frame& frame, Half half) { Interpreter(frame).run(half); }

void interpret_on_team(Frame& frame, Half half) {
  const Executable& executable = frame.executable;
  if (executable.workers == 1) {
    interpret(frame, half);
    return;
  }
  // A brief call asks for helpers only in a tight loop of calls, where they have not gone to sleep.
  using Clock = std::chrono::steady_clock;
  ExecutionContext& context = frame.context;
  if (executable.is_brief &&
      (!executable.spins || Clock::now() - context.last_end > std::chrono::microseconds(50))) {
    context.team = nullptr;
    interpret(frame, half);
  } else {
    backend::Team::gather(executable.workers, executable.spins, [&](backend::Team& team) {
      context.team = &team;
      interpret(frame, half);
    });
  }
  if (executable.is_brief) context.last_end = Clock::now();
}

}  // namespace gradcut::runtime
