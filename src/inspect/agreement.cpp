// Compares two devices. Each op first runs alone on the operands that it had on the other device,
// so that errors do not propagate. Then the whole program runs with all its passes. Where sums
// cancel, rounding alone can make any difference look large, so a difference counts only if it is
// well beyond the effect of perturbing the operands slightly.
#include <algorithm>
#include <cmath>

#include "base/dtypes.hpp"
#include "base/fail.hpp"
#include "gradcut/random.hpp"
#include "inspect/checks.hpp"

namespace gradcut::inspect {
namespace {

using ir::Graph;
using Tensors = std::vector<Tensor>;
using Verdict = Finding::Verdict;

/// The relative L2 error of `actual`. It is infinite if only one tensor has a NaN or an infinity at
/// some position.
double distance(const Tensor& actual, const Tensor& expected) {
  const std::vector<double> a = actual.to_vector<double>();
  const std::vector<double> b = expected.to_vector<double>();
  long double error = 0;
  long double length = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (std::isfinite(a[i]) && std::isfinite(b[i])) {
      error += static_cast<long double>(a[i] - b[i]) * (a[i] - b[i]);
      length += static_cast<long double>(b[i]) * b[i];
    } else if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
      return INFINITY;
    }
  }
  return error == 0 ? 0 : static_cast<double>(std::sqrt(error / std::max(length, error / 1e12L)));
}

/// The relative error of a few roundings in the graph's narrowest float dtype.
double rounding_of(const Graph& graph) {
  double rounding = 1e-14;
  for (const ir::ValueInfo& value : graph.values)
    rounding =
        std::max(rounding, is_half(value.type.dtype) ? 8e-3 : (value.type.dtype == f32 ? 5e-7 : 0));
  return rounding;
}

class Comparison {
 public:
  Comparison(const SampleRun& sample, Tensors expected, Device other, double least_tolerance,
             double least_perturbation = 0)
      : sample_(sample),
        expected_(std::move(expected)),
        other_(other),
        rounding_(rounding_of(Graph::of(sample.program))),
        tolerance_(std::max(std::min(100 * rounding_, 0.03), least_tolerance)),
        perturbation_(std::max(rounding_, least_perturbation)) {}

  /// Describes the first result that disagrees. Returns an empty string if all agree.
  std::string mismatch(const Options& options) {
    const Tensors actual = sample_.run(options);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const double error = distance(actual[i], expected_[i]);
      if (error <= tolerance_) worst = std::max(worst, error);
      if (error <= tolerance_ || error <= 10 * distance(perturbed()[i], expected_[i])) continue;
      const Graph& graph = Graph::of(sample_.program);
      return fmt::format("{} differs by {:.2g} of its length",
                         printable(graph.name(graph.results[i].value)), error);
    }
    return "";
  }

  /// The largest error among the results that are within the tolerance.
  double worst = 0;

 private:
  const Tensors& perturbed() {
    if (!perturbed_.empty()) return perturbed_;
    SampleRun near = sample_;
    Random random(4);
    for (Tensor& input : near.inputs) {
      if (!is_float(input.dtype())) continue;
      std::vector<double> numbers = input.to_vector<double>();
      const std::vector<double> noise =
          random.normal(input.sizes(), perturbation_, f64).to_vector<double>();
      for (std::size_t k = 0; k < numbers.size(); ++k) {
        // Whole numbers are not perturbed: one may be an exponent, or a mask's largest finite
        // value.
        if (numbers[k] != std::trunc(numbers[k])) numbers[k] *= 1 + noise[k];
      }
      input = tensor(numbers).reshape(input.sizes()).to(input.dtype());
    }
    return perturbed_ = near.run(plain_options(other_));
  }

  const SampleRun& sample_;
  Tensors expected_;
  Device other_;
  double rounding_;
  double tolerance_;
  double perturbation_;
  Tensors perturbed_;
};

/// Names the pass or the fast path without which the devices agree, or returns an empty string.
std::string culprit(Comparison& whole, const Options& options) {
  std::vector<std::string> passes = options.passes.joint.names();
  for (const std::string& name : options.passes.forward.names()) {
    if (std::ranges::count(passes, name) == 0) passes.push_back(name);
  }
  for (const std::string& name : passes) {
    Options fewer = options;
    fewer.passes.remove(name);
    if (whole.mismatch(fewer).empty()) return "; they agree without the pass " + name;
  }
  for (const std::string& name : fast_paths()) {
    Options fewer = options;
    fewer.without.push_back(name);
    if (whole.mismatch(fewer).empty()) return "; they agree without the fast path " + name;
  }
  return "";
}

}  // namespace

Finding check_agreement(const SampleRun& sample, const Options& options, Device other) {
  const std::string devices =
      fmt::format("{} against {}", to_string(options.device), to_string(other));
  const Recording recording(sample, other);
  Options bare = options;
  bare.passes = Passes::none();
  bare.memory_budget.reset();
  std::size_t ops = 0;
  double worst = 0;
  for (const ir::Node& node : Graph::of(sample.program).nodes) {
    const std::optional<SampleRun> alone = recording.alone(node);
    if (!alone) continue;
    Comparison own(*alone, recording.results_of(node), other, 0);
    if (const std::string mismatch = own.mismatch(bare); !mismatch.empty())
      return {"", Verdict::failed,
              fmt::format("{}, the first op that disagrees is {}: {}", devices, ir::describe(node),
                          mismatch)};
    worst = std::max(worst, own.worst);
    ++ops;
  }
  // One ReLU whose input rounds to the other side of zero slightly changes every gradient before
  // it. The perturbation is well above the error of any one op, so that it flips some ReLUs too.
  constexpr double whole_tolerance = 0.01;
  Comparison whole(sample, recording.outputs(), other, whole_tolerance, std::min(10 * worst, 0.01));
  Options same_draws = options;
  same_draws.seed = 0;
  if (const std::string mismatch = whole.mismatch(same_draws); !mismatch.empty())
    return {"", Verdict::failed,
            fmt::format("{}, each op agrees alone, but {}{}", devices, mismatch,
                        culprit(whole, same_draws))};
  return {"", Verdict::passed,
          fmt::format("{}, {} agree to {:.1e} alone, and the whole to {:.1e}", devices,
                      counted(ops, "op"), worst, whole.worst)};
}

}  // namespace gradcut::inspect
