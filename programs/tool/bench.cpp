#include <fmt/core.h>
#include <sys/resource.h>

#include <cmath>

#include "benchmarks/timing.hpp"
#include "gradcut/gradcut.hpp"
#include "tool/commands.hpp"
#include "tool/workloads.hpp"

namespace tool {

namespace gc = gradcut;

void bench(const BenchRequest& request) {
  Workload workload = make_workload(request.workload);
  for (gc::Tensor& input : workload.batch) input = input.to(request.options.device);
  const auto start = std::chrono::steady_clock::now();
  const gc::Function step(
      gc::training_step(std::move(workload.program), "loss", gc::Adam{.rate = 1e-5}),
      request.options);
  step.run(workload.batch);
  step.synchronise();
  const double first = timing::seconds_since(start);
  const double warm = timing::median_seconds(
      request.seconds, [&] { step.run(workload.batch); }, [&] { step.synchronise(); });
  if (const double loss = step.run(workload.batch)["loss"].item(); !std::isfinite(loss)) {
    throw gc::Error(fmt::format("the loss became {}, so the timing means nothing", loss));
  }

  const gc::PlanInfo plan = step.plan(gc::CallKind::run, workload.batch);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const auto rss_mb = usage.ru_maxrss / 1024;
  const int threads = step.options().threads;
  if (request.plan) fmt::print("{}", to_string(plan));
  if (request.json) {
    fmt::print(R"({{"workload": "{}", "step_ms": {:.5f}, "first_step_ms": {:.3f}, )"
               R"("arena_bytes": {}, "rss_mb": {}, "threads": {}}})"
               "\n",
               request.workload, warm * 1e3, first * 1e3, plan.arena_bytes(), rss_mb, threads);
  } else {
    const gc::Device device = request.options.device;
    const std::string where = device.kind() == gc::Device::Kind::cuda
                                  ? to_string(device)
                                  : fmt::format("{} thread{}", threads, threads == 1 ? "" : "s");
    fmt::print("{}: {:.4g} ms a step on {}; first step {:.3g} ms; arena {} bytes; process {} MB\n",
               request.workload, warm * 1e3, where, first * 1e3, plan.arena_bytes(), rss_mb);
  }
}

}  // namespace tool
