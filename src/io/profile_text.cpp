// A profile as a table and as a Chrome trace.
#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "gradcut/profile.hpp"
#include "io/json.hpp"

namespace gradcut {
namespace {

std::string figures(const Profile& profile, const StepProfile& step) {
  const auto share = [](double part, double whole) { return whole > 0 ? part / whole : 0; };
  const double flops = share(step.flops, step.seconds);
  return fmt::format("{:9.3f} {:5.1f}% {:8.1f} {:4.0f}% {:7.1f}", step.seconds * 1e3,
                     100 * share(step.seconds, profile.seconds), flops / 1e9,
                     100 * share(flops, profile.peak_flops_per_second),
                     share(step.bytes, step.seconds) / 1e9);
}

/// Fused steps count under the product that they begin with, or else all together.
std::string family_of(const std::string& op) {
  if (op.find('+') == std::string::npos) return op;
  return op.find("matmul") == std::string::npos ? "fused" : "matmul";
}

}  // namespace

std::string to_string(const Profile& profile) {
  constexpr std::string_view heading = "       ms   time  GFLOP/s  peak    GB/s";
  std::string text = fmt::format("{}  step\n", heading);
  std::map<std::string, StepProfile> by_op;
  StepProfile all;
  for (const StepProfile& step : profile.steps) {
    text +=
        fmt::format("{}  {}: {} = {}{}\n", figures(profile, step), printable(step.value), step.type,
                    step.op, step.runs > 1 ? fmt::format(", {} times", step.runs) : "");
    for (StepProfile* total : {&by_op[family_of(step.op)], &all}) {
      total->seconds += step.seconds;
      total->flops += step.flops;
      total->bytes += step.bytes;
      total->runs += step.runs;
    }
  }
  std::vector<std::pair<std::string, StepProfile>> totals(by_op.begin(), by_op.end());
  std::ranges::stable_sort(totals, {}, [](const auto& entry) { return -entry.second.seconds; });
  totals.emplace_back("all", all);
  text += fmt::format("\n{}  op\n", heading);
  for (const auto& [op, total] : totals)
    text += fmt::format("{}  {}, {}\n", figures(profile, total), op, counted(total.runs, "step"));
  text += fmt::format("\nThe calls take {:.4g} ms while they are profiled.", profile.seconds * 1e3);
  if (profile.peak_flops_per_second > 0) {
    text += fmt::format(" The measured peak is {:.0f} GFLOP/s, and main memory gives {:.0f} GB/s.",
                        profile.peak_flops_per_second / 1e9, profile.peak_bytes_per_second / 1e9);
  }
  return text + '\n';
}

std::string chrome_trace(const Profile& profile) {
  io::Json events = io::Json::array();
  for (const ProfileEvent& event : profile.events) {
    if (event.step >= profile.steps.size())
      fail("the profile has an event of step {}, but only {}", event.step,
           counted(profile.steps.size(), "step"));
    const StepProfile& step = profile.steps[event.step];
    events.push_back(
        {{"name", step.op},
         {"cat", step.is_backward ? "backward" : "forward"},
         {"ph", "X"},
         {"pid", 0},
         {"tid", event.thread},
         {"ts", event.begin * 1e6},
         {"dur", (event.end - event.begin) * 1e6},
         {"args", {{"value", step.value}, {"type", step.type}, {"module", step.module}}}});
  }
  // A name that is not UTF-8 must not cost the whole trace.
  return io::Json{{"traceEvents", events}}.dump(-1, ' ', false, io::Json::error_handler_t::replace);
}

}  // namespace gradcut
