// A profile as tables, as JSON and as a Chrome trace.
#include <algorithm>
#include <array>
#include <map>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "formats/json.hpp"
#include "gradcut/profile.hpp"

namespace gradcut {
namespace {

template <class Step>
std::string figures(const Profile& profile, const Step& step) {
  const auto share = [](double part, double whole) { return whole > 0 ? part / whole : 0; };
  const double flops = share(step.flops, step.seconds);
  return fmt::format("{:9.3f} {:5.1f}% {:8.1f} {:4.0f}% {:7.1f}", step.seconds * 1e3,
                     100 * share(step.seconds, profile.seconds), flops / 1e9,
                     100 * share(flops, profile.peak_flops_per_second),
                     share(step.bytes, step.seconds) / 1e9);
}

/// Groups fused steps under `matmul` if they contain one, and otherwise under `fused`.
std::string family_of(const std::string& op) {
  if (op.find('+') == std::string::npos) return op;
  return op.find("matmul") == std::string::npos ? "fused" : "matmul";
}

constexpr std::array<std::pair<ProfileBy, const char*>, 3> groupings{
    {{ProfileBy::module, "module"}, {ProfileBy::op, "op"}, {ProfileBy::half, "half"}}};

template <class Step>
formats::Json with_figures(formats::Json json, const Step& step) {
  json.update({{"runs", step.runs},
               {"seconds", step.seconds},
               {"flops", step.flops},
               {"bytes", step.bytes}});
  return json;
}

}  // namespace

std::vector<ProfileTotal> totals(const Profile& profile, ProfileBy by) {
  std::map<std::string, ProfileTotal> sums;
  std::vector<std::string> order;
  for (const StepProfile& step : profile.steps) {
    const std::string own =
        by == ProfileBy::op ? family_of(step.op) : (step.is_backward ? "backward" : "forward");
    for (const std::string& name :
         by == ProfileBy::module ? enclosing_modules(step.module) : std::vector{own}) {
      if (sums.try_emplace(name, ProfileTotal{name}).second) order.push_back(name);
      ProfileTotal& total = sums[name];
      total.runs += step.runs;
      total.seconds += step.seconds;
      total.flops += step.flops;
      total.bytes += step.bytes;
    }
  }
  std::vector<ProfileTotal> all;
  for (const std::string& name : by == ProfileBy::module ? module_tree(order) : order)
    all.push_back(sums[name]);
  if (by == ProfileBy::op) std::ranges::stable_sort(all, std::greater{}, &ProfileTotal::seconds);
  return all;
}

std::string to_string(const Profile& profile) {
  constexpr std::string_view heading = "       ms   time  GFLOP/s  peak    GB/s";
  std::string text = fmt::format("{}  step\n", heading);
  for (const StepProfile& step : profile.steps) {
    text += fmt::format("{}  {}: {} = {}{}\n", figures(profile, step), printable(step.value),
                        escaped(step.type), escaped(step.op),
                        step.runs > 1 ? fmt::format(", {} times", step.runs) : "");
  }
  for (const auto& [by, title] : groupings) {
    text += fmt::format("\n{}  {}\n", heading, title);
    for (const ProfileTotal& total : totals(profile, by)) {
      text +=
          fmt::format("{}  {}, {}\n", figures(profile, total),
                      by == ProfileBy::module ? indented_module(total.name) : escaped(total.name),
                      counted(total.runs, "step"));
    }
  }
  text += fmt::format("\nThe calls take {:.4g} ms while they are profiled.", profile.seconds * 1e3);
  if (profile.peak_flops_per_second > 0) {
    text += fmt::format(" The measured peak is {:.0f} GFLOP/s, and main memory gives {:.0f} GB/s.",
                        profile.peak_flops_per_second / 1e9, profile.peak_bytes_per_second / 1e9);
  }
  return text + '\n';
}

std::string to_json(const Profile& profile) {
  formats::Json json{{"seconds", profile.seconds},
                     {"peak_flops_per_second", profile.peak_flops_per_second},
                     {"peak_bytes_per_second", profile.peak_bytes_per_second},
                     {"steps", formats::Json::array()}};
  for (const StepProfile& step : profile.steps) {
    json["steps"].push_back(with_figures({{"op", step.op},
                                          {"value", step.value},
                                          {"type", step.type},
                                          {"module", step.module},
                                          {"half", step.is_backward ? "backward" : "forward"}},
                                         step));
  }
  for (const auto& [by, title] : groupings) {
    formats::Json& list = json[std::string("by_") + title] = formats::Json::array();
    for (const ProfileTotal& total : totals(profile, by))
      list.push_back(with_figures({{"name", total.name}}, total));
  }
  return formats::show_json(json);
}

std::string chrome_trace(const Profile& profile) {
  formats::Json events = formats::Json::array();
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
  return formats::show_json({{"traceEvents", events}});
}

}  // namespace gradcut
