// The gradient check by finite differences. All variables are moved at once along a random
// direction, so the cost is a few runs, however many variables there are. If the whole program
// disagrees, each op is checked alone on the operands that it had.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/dtypes.hpp"
#include "base/fail.hpp"
#include "gradcut/autodiff.hpp"
#include "gradcut/function.hpp"
#include "gradcut/ops.hpp"
#include "gradcut/random.hpp"
#include "inspect/checks.hpp"
#include "ir/blocks.hpp"
#include "ir/rewrite.hpp"

namespace gradcut::inspect {
namespace {

using ir::Graph;
using ir::Node;
using Numbers = std::vector<double>;
using Verdict = Finding::Verdict;

DType widened(DType dtype) { return dtype == f32 || is_half(dtype) ? f64 : dtype; }

void widen(Graph& graph) {
  for (ir::ValueInfo& value : graph.values) value.type.dtype = widened(value.type.dtype);
  ir::rewrite(graph, [&](Node& node) {
    for (const auto& [name, attribute] : Attributes(node.attributes)) {
      if (const auto* dtype = std::get_if<DType>(&attribute))
        node.attributes.set(name, widened(*dtype));
      if (const auto* tensor = std::get_if<Tensor>(&attribute))
        node.attributes.set(name, tensor->to(widened(tensor->dtype())));
      if (const auto* block = std::get_if<Block>(&attribute)) {
        Program inner = **block;
        widen(Graph::of(inner));
        node.attributes.set(name, Block(std::make_shared<const Program>(std::move(inner))));
      }
    }
    if (!node.is(op::uniform)) return Values();
    return Values{cast(graph.handle(graph.emit(*node.op, node.inputs, node.attributes)[0]), f64)};
  });
}

/// Converts the sample to float64, or returns it unchanged if one of its ops does not allow that.
SampleRun precise(const SampleRun& sample) {
  const auto is_custom = [](const Node& node) {
    return ir::contains_node(node, [](const Node& any) { return any.op->custom; });
  };
  if (std::ranges::any_of(Graph::of(sample.program).nodes, is_custom)) return sample;
  SampleRun wide = sample;
  try {
    widen(Graph::of(wide.program));
    verify(wide.program);
  } catch (const Error&) {
    return sample;
  }
  for (Tensor& input : wide.inputs) input = input.to(widened(input.dtype()));
  return wide;
}

/// Whether the node's gradient deliberately differs from the derivative of what it computes.
bool overrides_gradient(const Graph& graph, const Node& node) {
  const bool rounds =
      node.is(op::cast, op::narrow) && is_byte_float(graph.type(node.outputs[0]).dtype);
  return rounds || ir::contains_node(node, [](const Node& any) {
           return any.is(op::stop_gradient, op::straight_through, op::custom_gradient,
                         op::gradient_hook);
         });
}

struct DirectionalDerivatives {
  bool agree() const { return std::abs(analytical - numerical) <= allowance; }

  double analytical = 0;
  double numerical = 0;
  double allowance = 0;
  /// The numbers of output elements that were compared, and that were skipped as sitting on a kink.
  std::size_t smooth = 0;
  std::size_t kinked = 0;
};

class FiniteDifferenceProbe {
 public:
  FiniteDifferenceProbe(const SampleRun& sample, const Options& options, double wide_step)
      : sample_(sample), function_(sample.program, options) {
    const Graph& graph = Graph::of(sample.program);
    for (const ir::ValueInfo& value : graph.values) {
      if (value.type.dtype == f32) rounding_ = std::max(rounding_, 1e-7);
      if (is_half(value.type.dtype)) rounding_ = 4e-3;
    }
    step_ = rounding_ < 1e-10 ? wide_step : std::cbrt(rounding_) / 2;
    for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
      const Tensor& input = sample.inputs[i];
      const bool varies =
          !graph.sources[i].frozen && is_float(input.dtype()) && !is_byte_float(input.dtype());
      std::array<Numbers, 2> moved{input.to_vector<double>(), input.to_vector<double>()};
      const Numbers noise =
          random_.normal({varies ? input.count() : 0}, step_, f64).to_vector<double>();
      for (std::size_t k = 0; k < noise.size(); ++k) {
        const double move =
            std::isfinite(moved[0][k]) ? noise[k] * std::clamp(std::abs(moved[0][k]), 0.1, 1e4) : 0;
        moved[0][k] -= move;
        moved[1][k] += move;
      }
      for (const int side : {0, 1})
        sides_[side].push_back(varies ? tensor(moved[side]).reshape(input.sizes()).to(input.dtype())
                                      : input);
    }
  }

  DirectionalDerivatives slopes() {
    const std::array results{at(sides_[0]).outputs, at(sides_[1]).outputs};
    auto [centre, tape] = at(sample_.inputs);
    const Program joint = append_backward(sample_.program);
    DirectionalDerivatives found;
    std::map<std::string, Tensor> seeds;
    for (const ir::Source& source : Graph::of(joint).sources) {
      if (source.role == ir::Source::Role::seed)
        seeds[source.of] =
            seed_for(results[0][source.of], centre[source.of], results[1][source.of], found);
    }
    found.allowance = std::sqrt(found.allowance);
    const Results gradients = tape.backward(seeds);
    for (std::size_t i = 0; i < sample_.inputs.size(); ++i) {
      if (!gradients[i].defined()) continue;
      const Numbers slope = gradients[i].to_vector<double>();
      const std::array moved{sides_[0][i].to_vector<double>(), sides_[1][i].to_vector<double>()};
      for (std::size_t k = 0; k < slope.size(); ++k) {
        if (moved[0][k] < moved[1][k] || moved[0][k] > moved[1][k])
          found.analytical += slope[k] * (moved[1][k] - moved[0][k]) / (2 * step_);
      }
    }
    return found;
  }

 private:
  Forward at(const std::vector<Tensor>& inputs) {
    function_.set_random_calls(0);
    return function_.forward(inputs);
  }

  /// Random weights for one output, with zeros where its left and right derivatives differ.
  Tensor seed_for(const Tensor& left, const Tensor& centre, const Tensor& right,
                  DirectionalDerivatives& found) {
    const std::array y{left.to_vector<double>(), centre.to_vector<double>(),
                       right.to_vector<double>()};
    Numbers weights = random_.normal(centre.sizes()).to(centre.dtype()).to_vector<double>();
    const auto is_tame = [&](std::size_t k) {
      return std::abs(y[0][k]) + std::abs(y[1][k]) + std::abs(y[2][k]) < 1e12;
    };
    double size = 0;
    for (std::size_t k = 0; k < weights.size(); ++k) size += is_tame(k) ? y[1][k] * y[1][k] : 0;
    size = std::sqrt(size / static_cast<double>(std::max<std::size_t>(weights.size(), 1)));
    const double tolerance = rounding_ < 1e-10 ? 1e-5 : 10 * step_;
    for (std::size_t k = 0; k < weights.size(); ++k) {
      const double rise = y[2][k] - y[0][k];
      const double noise = 20 * rounding_ * (std::abs(y[1][k]) + size);
      const bool is_kinked =
          std::abs(y[2][k] - 2 * y[1][k] + y[0][k]) > 2 * tolerance * std::abs(rise) + 4 * noise ||
          (rounding_ < 1e-10 &&
           std::abs(rise) > 0.1 * (std::abs(y[1][k]) + size) + 1e-3);  // a discontinuity
      if (!is_tame(k) || is_kinked) {
        weights[k] = 0;
        found.kinked += is_tame(k) ? 1 : 0;
        continue;
      }
      ++found.smooth;
      found.numerical += weights[k] * rise / (2 * step_);
      found.allowance +=
          std::pow((3 * tolerance * std::abs(rise) + 3 * noise) * weights[k] / (2 * step_), 2);
    }
    return tensor(weights).reshape(centre.sizes()).to(centre.dtype());
  }

  const SampleRun& sample_;
  Function function_;
  Random random_{3};
  double rounding_ = 2e-16;
  double step_ = 0;
  std::array<std::vector<Tensor>, 2> sides_;
};

/// The first step is short, so that few of a large network's ReLUs change sides. The rounding of a
/// long sum can drown so short a step, so a longer one is tried if the first disagrees.
DirectionalDerivatives slopes_of(const SampleRun& sample, const Options& options) {
  const DirectionalDerivatives first = FiniteDifferenceProbe(sample, options, 1e-8).slopes();
  if (first.agree()) return first;
  const DirectionalDerivatives second = FiniteDifferenceProbe(sample, options, 1e-6).slopes();
  return second.agree() && second.kinked <= first.kinked ? second : first;
}

std::string figures(const DirectionalDerivatives& slopes) {
  return fmt::format("along a random direction the gradients give {:.8g}, and differences {:.8g}",
                     slopes.analytical, slopes.numerical);
}

}  // namespace

Finding check_differences(const SampleRun& sample, const Options& options) {
  const SampleRun wide = precise(sample);
  const DirectionalDerivatives whole = slopes_of(wide, options);
  if (whole.smooth + whole.kinked == 0)
    return {"", Verdict::skipped, "no output has a finite element with a gradient"};
  if (whole.agree() && whole.smooth > whole.kinked) return {"", Verdict::passed, figures(whole)};

  const Graph& graph = Graph::of(wide.program);
  const Recording recording(wide, Device());
  std::string excuse;
  for (const Node& node : graph.nodes) {
    const std::optional<SampleRun> alone = recording.alone(node);
    if (!alone) continue;
    if (overrides_gradient(graph, node)) {
      if (excuse.empty()) excuse = ir::describe(node) + " has another gradient than its slope";
      continue;
    }
    // An op that no gradient goes through needs no rule.
    if (!node.op->gradient && !node.op->decompose && node.op->kind != ir::OpKind::control) continue;
    const DirectionalDerivatives own = slopes_of(*alone, plain_options(Device()));
    if (!own.agree() && std::isfinite(own.analytical))
      return {
          "", Verdict::failed,
          fmt::format("the first op that disagrees is {}: {}", ir::describe(node), figures(own))};
    if (own.kinked > 0 && excuse.empty()) excuse = ir::describe(node) + " is at a kink";
  }
  if (whole.agree() || (!excuse.empty() && std::isfinite(whole.analytical)))
    return {"", Verdict::passed,
            "each op agrees alone; the whole cannot be compared, since " +
                (excuse.empty() ? "it is not smooth here" : excuse)};
  return {"", Verdict::failed, "each op agrees alone, but not the whole: " + figures(whole)};
}

}  // namespace gradcut::inspect
