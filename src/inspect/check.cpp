// Runs the checks in order. An error that a check throws becomes its finding.
#include <algorithm>

#include "base/fail.hpp"
#include "base/storage.hpp"
#include "inspect/checks.hpp"
#include "inspect/subject.hpp"
#include "ir/modes.hpp"

namespace gradcut::inspect {
namespace {

using Verdict = Finding::Verdict;

/// Moves a GPU call to the host, since checked mode and float64 are for the host.
Options on_the_host(Options options) {
  if (is_gpu(options.device)) options.device = Device();
  return options;
}

Finding verified(const Subject& subject, const std::vector<Tensor>& inputs) {
  verify(subject.program);
  const Program program = program_of_call(subject);
  verify(program);
  verify(SampleRun::of(program, inputs).program);
  return {"", Verdict::passed,
          has_backward(subject) ? "the program and its backward ops are well formed"
                                : "the program is well formed"};
}

Finding guarded(const Subject& subject, const std::vector<Tensor>& inputs) {
  Options options = on_the_host(subject.options);
  options.checked = CheckedMode{StopAt::nan};
  CallRunner(subject, options, inputs)();
  return {"", Verdict::passed, "each op keeps to its operands, and none gives a NaN"};
}

Finding differenced(const Subject& subject, const std::vector<Tensor>& inputs) {
  if (!has_backward(subject)) return {"", Verdict::skipped, "this call has no backward half"};
  Program program = subject.program;
  ir::choose_mode(ir::Graph::of(program), ir::Mode::training);
  Options options = on_the_host(subject.options);
  options.memory_budget.reset();  // float64 would not fit the budget
  return check_differences(SampleRun::of(std::move(program), inputs), options);
}

}  // namespace

std::vector<std::string> check_names() { return {"verifier", "checked", "differences", "devices"}; }

std::vector<Finding> check(const Subject& subject, const CheckOptions& checks) {
  const std::vector<std::string> names = check_names();
  for (const std::string& name : checks.skip) {
    if (std::ranges::count(names, name) == 0)
      fail("there is no check named {} among [{}]{}", printable(name), join(names),
           suggestion(name, names));
  }
  const std::vector<Tensor> inputs = plausible_inputs(subject);
  const auto compared = [&] {
    Options options = subject.options;
    options.hooks = {};  // the hooks have been applied to the program already
    options.memory_budget.reset();
    return check_agreement(SampleRun::of(program_of_call(subject), inputs), options,
                           checks.against);
  };
  const std::vector<std::function<Finding()>> all{
      [&] { return verified(subject, inputs); }, [&] { return guarded(subject, inputs); },
      [&] { return differenced(subject, inputs); }, compared};
  std::vector<Finding> findings(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    try {
      if (std::ranges::count(checks.skip, names[i]) > 0) {
        findings[i] = {"", Verdict::skipped, "on request"};
      } else {
        findings[i] = findings[0].verdict == Verdict::failed
                          ? Finding{"", Verdict::skipped, "the program is not well formed"}
                          : all[i]();
      }
    } catch (const Error& error) {
      findings[i] = {"", Verdict::failed, error.what()};
    }
    findings[i].check = names[i];
  }
  return findings;
}

}  // namespace gradcut::inspect
