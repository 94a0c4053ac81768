#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <set>

#include "gradcut/optimisers.hpp"
#include "train/common.hpp"

namespace gradcut {
namespace {

void check(const Schedule& schedule) {
  const auto is_share = [](double number) { return number >= 0 && number <= 1; };
  const auto* const linear = std::get_if<LinearDecay>(&schedule.decay);
  const auto* const cosine = std::get_if<CosineDecay>(&schedule.decay);
  const auto* const step = std::get_if<StepDecay>(&schedule.decay);
  const auto* const plateau = std::get_if<PlateauDecay>(&schedule.decay);
  if (schedule.warm_up < 0) training::refuse("a warm-up cannot have {} steps", schedule.warm_up);
  if ((linear != nullptr && !is_share(linear->end)) ||
      (cosine != nullptr && !is_share(cosine->end)))
    training::refuse("the end of a decay must be from 0 to 1, as a share of the rate");
  if (step != nullptr && (step->every < 1 || !is_share(step->factor)))
    training::refuse("a step decay needs 1 step or more, and a factor from 0 to 1");
  if (plateau != nullptr &&
      (plateau->patience < 0 || !is_share(plateau->factor) || !is_share(plateau->threshold)))
    training::refuse(
        "a plateau decay needs a patience of 0 or more, and a factor and a threshold from 0 to 1");
}

}  // namespace

bool higher_is_better(const std::string& metric) {
  std::set<std::string> words;
  std::string word;
  for (const char c : metric + ' ') {
    const char lower = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    if ((lower >= 'a' && lower <= 'z') || (lower >= '0' && lower <= '9')) {
      word += lower;
    } else {
      words.insert(std::exchange(word, {}));
    }
  }
  const auto has_any = [&](std::initializer_list<const char*> list) {
    return std::ranges::any_of(list, [&](const char* any) { return words.contains(any); });
  };
  return !has_any({"loss", "error", "err", "neg", "negative"}) &&
         has_any({"accuracy", "acc", "top1", "top5", "f1", "auc", "auroc", "precision", "recall",
                  "iou", "miou", "dice", "r2", "psnr", "ssim", "bleu", "ndcg", "mrr", "reward"});
}

Scheduler::Scheduler(const Schedule& schedule, std::int64_t steps)
    : schedule_(schedule), steps_(steps), best_(INFINITY) {
  check(schedule);
}

double Scheduler::factor(std::int64_t step) const {
  if (step < schedule_.warm_up)
    return cut_ * static_cast<double>(step + 1) / static_cast<double>(schedule_.warm_up);
  const std::int64_t since = step - schedule_.warm_up;
  const double done =
      std::min(static_cast<double>(since) /
                   static_cast<double>(std::max<std::int64_t>(steps_ - schedule_.warm_up, 1)),
               1.0);
  if (const auto* linear = std::get_if<LinearDecay>(&schedule_.decay))
    return std::lerp(1.0, linear->end, done);
  if (const auto* cosine = std::get_if<CosineDecay>(&schedule_.decay))
    return std::lerp(1.0, cosine->end, (1 - std::cos(std::numbers::pi * done)) / 2);
  if (const auto* steps = std::get_if<StepDecay>(&schedule_.decay))
    return std::pow(steps->factor, since / steps->every);
  return cut_;
}

void Scheduler::observe(double metric) {
  const auto* const plateau = std::get_if<PlateauDecay>(&schedule_.decay);
  if (plateau == nullptr) return;
  if (metric < (std::isinf(best_) ? best_ : best_ - std::abs(best_) * plateau->threshold)) {
    best_ = metric;
    bad_epochs_ = 0;
  } else if (++bad_epochs_ > plateau->patience) {
    cut_ *= plateau->factor;
    bad_epochs_ = 0;
  }
}

void Scheduler::observe(const std::string& name, double metric) {
  observe(higher_is_better(name) ? -metric : metric);
}

// The state is: the kind of decay, its end or factor, its steps or patience, its threshold, the
// warm-up, and what a plateau has observed.
Tensor Scheduler::state() const {
  std::vector<double> state{
      static_cast<double>(schedule_.decay.index()), 0,    0,     0,
      static_cast<double>(schedule_.warm_up),       cut_, best_, static_cast<double>(bad_epochs_)};
  std::visit(
      [&](const auto& decay) {
        if constexpr (requires { decay.end; }) state[1] = decay.end;
        if constexpr (requires { decay.factor; }) state[1] = decay.factor;
        if constexpr (requires { decay.every; }) state[2] = static_cast<double>(decay.every);
        if constexpr (requires { decay.patience; }) state[2] = static_cast<double>(decay.patience);
        if constexpr (requires { decay.threshold; }) state[3] = decay.threshold;
      },
      schedule_.decay);
  return tensor(state);
}

void Scheduler::set_state(const Tensor& state) {
  const std::vector<double> numbers = state.to_vector<double>();
  const std::vector<std::int64_t> counts = state.to_vector<std::int64_t>();
  if (numbers.size() != 8 || counts[0] < 0 || counts[0] > 4)
    training::refuse("{} is not the state of a scheduler", to_string(state));
  const std::array<decltype(Schedule::decay), 5> decays{
      NoDecay{}, LinearDecay{numbers[1]}, CosineDecay{numbers[1]}, StepDecay{counts[2], numbers[1]},
      PlateauDecay{numbers[1], counts[2], numbers[3]}};
  const Schedule schedule{counts[4], decays.at(counts[0])};
  check(schedule);
  schedule_ = schedule;
  cut_ = numbers[5];
  best_ = numbers[6];
  bad_epochs_ = counts[7];
}

}  // namespace gradcut
