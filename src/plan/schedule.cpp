#include "plan/schedule.hpp"

#include <algorithm>

namespace gradcut::plan {
namespace {

/// A fork and join costs about 3 microseconds, and moving operands to another core as much again.
constexpr double least_gain_ns = 8000;
constexpr double least_step_ns = 3000;
/// How far ahead a partner is looked for. It bounds the time taken, and the memory that early
/// results can add.
constexpr std::size_t window = 48;

class Scheduler {
 public:
  Scheduler(Plan& plan, std::size_t threads)
      : plan_(plan),
        threads_(threads),
        placed_(plan.steps.size()),
        read_in_(plan.buffers.size(), none),
        written_in_(plan.buffers.size(), none) {}

  void run(std::size_t begin, std::size_t end) {
    for (std::size_t first = begin; first < end; ++first) {
      if (placed_[first]) continue;
      plan_.stage_starts.push_back(static_cast<std::uint32_t>(plan_.order.size()));
      for (const std::uint32_t step : stage_from(static_cast<std::uint32_t>(first), end)) {
        placed_[step] = true;
        plan_.order.push_back(step);
      }
    }
  }

 private:
  bool wants_partner(const Step& step) const {
    return step.nanoseconds >= least_step_ns && step.tasks < threads_;
  }

  std::vector<std::uint32_t> stage_from(std::uint32_t first, std::size_t end) {
    if (!wants_partner(plan_.steps[first])) return {first};
    std::vector<std::uint32_t> stage;
    double total = 0;
    double longest = 0;
    std::size_t tasks = 0;
    bool may_fail = false;
    for (std::uint32_t index = first; index < std::min(end, first + window); ++index) {
      if (placed_[index]) continue;
      const Step& step = plan_.steps[index];
      // A recomputed value is meant to come late.
      const bool can_move = !step.node->origin->recomputed && tasks < 2 * threads_;
      if (is_independent(step, first, may_fail) && wants_partner(step) &&
          (index == first || can_move)) {
        stage.push_back(index);
        total += step.nanoseconds;
        longest = std::max(longest, step.nanoseconds);
        tasks += step.tasks;
      }
      may_fail |= step.node->op->can_fail;
    }
    if (total - longest < least_gain_ns) return {first};
    return stage;
  }

  /// Of all the steps seen so far in this search, which it then joins.
  bool is_independent(const Step& step, std::uint32_t search, bool after_fallible) {
    bool independent = true;
    plan_.for_each_buffer(step, [&](BufferId buffer, bool is_written) {
      const bool writes_state = is_written && plan_.buffers[buffer].kind == Buffer::Kind::bound;
      if (written_in_[buffer] == search || (is_written && read_in_[buffer] == search) ||
          (writes_state && after_fallible)) {
        independent = false;
      }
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

void schedule(Plan& plan, std::size_t threads) {
  Scheduler scheduler(plan, threads);
  scheduler.run(0, plan.first_backward_step);
  plan.first_backward_stage = plan.stage_starts.size();
  scheduler.run(plan.first_backward_step, plan.steps.size());
  plan.stage_starts.push_back(static_cast<std::uint32_t>(plan.order.size()));
}

}  // namespace gradcut::plan
