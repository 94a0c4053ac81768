// Times a Subject's call.
#include <algorithm>
#include <chrono>

#include "gradcut/error.hpp"
#include "inspect/subject.hpp"

namespace gradcut::inspect {

Profile profile(const Subject& subject, double seconds) {
  const CallRunner runner(subject, subject.options, plausible_inputs(subject));
  return gradcut::profile([&] { runner(); }, seconds);
}

std::vector<BudgetPoint> budget_curve(const Subject& subject, double seconds) {
  constexpr std::size_t most_points = 7;
  const std::vector<Tensor> inputs = plausible_inputs(subject);
  Options options = subject.options;
  options.memory_budget.reset();
  std::vector<CallRunner> runners;
  std::vector<BudgetPoint> points{{runners.emplace_back(subject, options, inputs).arena_bytes()}};
  // Each budget is a share of the previous arena. If it cannot be met, a larger share is tried.
  for (double share = 0.75;
       share < 0.99 && points.size() < most_points && points.back().arena_bytes > 0;) {
    options.memory_budget =
        static_cast<std::size_t>(share * static_cast<double>(points.back().arena_bytes));
    CallRunner runner(subject, options, inputs);
    try {
      points.push_back({runner.arena_bytes()});
      runners.push_back(std::move(runner));
    } catch (const Error&) {
      share += 0.1;
    }
  }
  std::vector<std::vector<double>> samples(runners.size());
  for (const CallRunner& runner : runners) runner();
  for (double spent = 0; samples[0].size() < 3 || (spent < seconds && samples[0].size() < 1000);) {
    for (std::size_t i = 0; i < runners.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      runners[i]();
      spent += samples[i].emplace_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  for (std::size_t i = 0; i < points.size(); ++i) {
    std::ranges::sort(samples[i]);
    points[i].seconds = samples[i][samples[i].size() / 2];
  }
  return points;
}

}  // namespace gradcut::inspect
