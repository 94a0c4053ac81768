#include "plan/schedule.hpp"

#include <algorithm>
#include <numeric>

namespace gradcut::plan {
namespace {

/// Handing a step to another thread costs under a microsecond, and moving its operands costs more.
constexpr double least_gain_ns = 4000;
constexpr double least_step_ns = 2000;
/// How many steps ahead to look for a step to run in parallel. This bounds the search time, and the
/// memory that early results can add.
constexpr std::size_t window = 48;

class Scheduler {
 public:
  Scheduler(Plan& plan, std::size_t threads)
      : plan_(plan),
        threads_(threads),
        placed_(plan.steps.size()),
        read_in_(plan.buffers.size(), none),
        written_in_(plan.buffers.size(), none) {}

  void add(const Sequence& sequence) {
    const std::span<const std::uint32_t> steps = sequence.steps;
    if (sequence.bands.count > 0) {
      add_stage(steps, sequence.bands);
      return;
    }
    for (std::size_t first = 0; first < steps.size(); ++first) {
      if (placed_[steps[first]]) continue;
      add_stage(stage_from(steps.subspan(first, std::min(window, steps.size() - first))), {});
    }
  }

 private:
  void add_stage(std::span<const std::uint32_t> steps, const Bands& bands) {
    plan_.stage_starts.push_back(static_cast<std::uint32_t>(plan_.order.size()));
    plan_.bands.push_back(bands);
    for (const std::uint32_t step : steps) {
      placed_[step] = true;
      plan_.order.push_back(step);
    }
  }

  bool wants_partner(const Step& step) const {
    return step.nanoseconds >= least_step_ns && step.tasks < threads_;
  }

  std::vector<std::uint32_t> stage_from(std::span<const std::uint32_t> candidates) {
    const std::uint32_t first = candidates[0];
    if (!wants_partner(plan_.steps[first])) return {first};
    std::vector<std::uint32_t> stage;
    double total = 0;
    double longest = 0;
    std::size_t tasks = 0;
    bool may_fail = false;
    for (const std::uint32_t index : candidates) {
      if (placed_[index]) continue;
      const Step& step = plan_.steps[index];
      // A rematerialised value is not moved earlier, since it is computed late to save memory.
      const bool can_move = !step.node->origin->recomputed && tasks < 2 * threads_;
      if (is_independent(step, first, may_fail) && wants_partner(step) &&
          (index == first || can_move)) {
        stage.push_back(index);
        total += step.nanoseconds;
        longest = std::max(longest, step.nanoseconds);
        tasks += step.tasks;
      }
      may_fail |= step.can_fail;
    }
    if (total - longest < least_gain_ns) return {first};
    return stage;
  }

  /// Whether a step is independent of all steps seen so far in this search. It then counts as seen.
  bool is_independent(const Step& step, std::uint32_t search, bool after_fallible) {
    bool independent = !after_fallible || !plan_.writes_state(step);
    plan_.for_each_buffer(step, [&](BufferId buffer, bool is_written) {
      if (written_in_[buffer] == search || (is_written && read_in_[buffer] == search))
        independent = false;
    });
    plan_.for_each_buffer(step, [&](BufferId buffer, bool is_written) {
      (is_written ? written_in_ : read_in_)[buffer] = search;
    });
    return independent;
  }

  Plan& plan_;
  std::size_t threads_;
  std::vector<bool> placed_;
  std::vector<std::uint32_t> read_in_;
  std::vector<std::uint32_t> written_in_;
};

}  // namespace

void schedule(Plan& plan, const Scheduling& scheduling) {
  Scheduler scheduler(plan, scheduling.side_by_side ? scheduling.capacity.threads : 1);
  const auto add = [&](std::size_t begin, std::size_t end) {
    Sequence all{std::vector<std::uint32_t>(end - begin)};
    std::iota(all.steps.begin(), all.steps.end(), begin);
    for (const Sequence& sequence :
         scheduling.bands ? find_bands(plan, all.steps, scheduling.capacity) : std::vector{all})
      scheduler.add(sequence);
  };
  add(0, plan.first_backward_step);
  plan.first_backward_stage = plan.stage_starts.size();
  add(plan.first_backward_step, plan.steps.size());
  plan.stage_starts.push_back(static_cast<std::uint32_t>(plan.order.size()));
}

}  // namespace gradcut::plan
