#include "gradcut/gradcheck.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/storage.hpp"
#include "gradcut/random.hpp"
#include "runtime/engine.hpp"

namespace gradcut {
namespace {

/// The program's outputs weighted by fixed random seeds, as a function of its inputs and
/// parameters.
class Objective {
 public:
  Objective(const Program& program, const std::vector<Tensor>& given, const Options& options)
      : function_(without_effects(program), options) {
    for (const Tensor& input : given) inputs_.push_back(input.clone());
    const runtime::Variant joint(program, CallKind::forward, options.hooks);
    Random random(0);
    for (const Tensor& output : forward().outputs) {
      const bool takes_seed = joint.takes_seed[seeds_.size()];
      seeds_.push_back(takes_seed ? random.normal(output.sizes(), 1, output.dtype()) : Tensor());
    }
  }

  Results gradients() { return forward().tape.backward(seeds_); }

  Tensor variable(std::size_t slot, const std::string& name) const {
    return slot < inputs_.size() ? inputs_[slot] : function_.state(name);
  }

  double difference(const Tensor& variable, std::int64_t element, double step) {
    const View& view = view_of(variable);
    const auto original = load<double>(view, element);
    const auto set = [&](double number) {
      const detail::WriteLease lease(variable);
      store(view, element, number);
    };
    const auto at = [&](double position) {
      set(position);
      return std::pair(load<double>(view, element), terms());
    };
    const auto [right, above] = at(original + step);
    const auto [left, below] = at(original - step);
    set(original);
    double change = 0;
    for (std::size_t i = 0; i < above.size(); ++i) change += above[i] - below[i];
    return change / (right - left);
  }

  /// The L2 norm of the finite terms. The rounding errors of the outputs are in proportion to it.
  double size() {
    double norm = 0;
    for (const double term : terms()) {
      if (std::isfinite(term)) norm = std::hypot(norm, term);
    }
    return norm;
  }

 private:
  static Program without_effects(Program program) {
    ir::Graph& graph = ir::Graph::of(program);
    graph.updates.clear();
    for (ir::Source& source : graph.sources) {
      if (source.tensor.defined()) source.tensor = source.tensor.clone();
    }
    return program;
  }

  Forward forward() {
    function_.set_random_calls(0);
    return function_.forward(inputs_);
  }

  /// The weighted output elements, whose sum is the objective.
  std::vector<double> terms() {
    const Results outputs = forward().outputs;
    std::vector<double> all;
    for (std::size_t i = 0; i < seeds_.size(); ++i) {
      if (!seeds_[i].defined()) continue;
      const std::vector<double> weights = seeds_[i].to_vector<double>();
      const std::vector<double> elements = outputs[i].to_vector<double>();
      for (std::size_t k = 0; k < weights.size(); ++k) all.push_back(weights[k] * elements[k]);
    }
    return all;
  }

  Function function_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> seeds_;
};

bool is_all_float64(const Program& program) {
  const ir::Graph& graph = ir::Graph::of(program);
  return std::ranges::all_of(graph.sources, [&](const ir::Source& source) {
    const DType dtype = graph.type(source.value).dtype;
    return dtype == f64 || !is_float(dtype);
  });
}

/// One element of a gradient, as backward gives it and as finite differences do.
struct Sample {
  std::int64_t element;
  double claimed;
  double measured;
};

/// How much a finite difference varies with the step size, which estimates its truncation or
/// rounding error.
double spread(Objective& objective, const Tensor& variable, const Sample& sample, double step) {
  double widest = 0;
  for (const double factor : {0.6, 1.3, 2.0}) {
    const double other = objective.difference(variable, sample.element, factor * step);
    widest = std::max(widest, std::abs(other - sample.measured));
  }
  return widest;
}

}  // namespace

GradcheckReport gradcheck(const Program& program, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options) {
  const bool is_precise = is_all_float64(program);
  const double step = options.step.value_or(is_precise ? 1e-6 : 4e-3);
  const double tolerance = options.tolerance.value_or(is_precise ? 1e-6 : 1e-2);
  Objective objective(program, inputs, options.options);
  const Results gradients = objective.gradients();
  const double epsilon =
      is_precise ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  // A few roundings of each output limit what a difference can resolve.
  constexpr double margin = 4;
  const double resolution = margin * epsilon * objective.size() / step;
  Random random(1);
  GradcheckReport report{false, "nothing was checked: no input or parameter has a gradient to try"};
  double worst = -1;
  for (std::size_t slot = 0; slot < gradients.size(); ++slot) {
    const std::string& name = gradients.names()[slot];
    const Tensor variable = objective.variable(slot, name);
    if (!is_float(variable.dtype()) || program.is_frozen(name)) continue;
    const Tensor gradient = gradients[slot].defined() ? gradients[slot] : zeros(variable.sizes());
    const std::vector<double> claimed = gradient.to_vector<double>();
    const Tensor chosen = random.permutation(variable.count()).slice(0, 0, options.max_elements);
    std::vector<Sample> samples;
    double largest = 0;
    for (const std::int64_t element : chosen.read<std::int64_t>()) {
      samples.push_back({element, claimed[element], objective.difference(variable, element, step)});
      largest = std::max(largest, std::abs(samples.back().measured));
    }
    for (const Sample& sample : samples) {
      const double miss = std::abs(sample.claimed - sample.measured);
      const auto relative = [&](double unresolved) {
        // The error is never less than `plain`, so large neighbours and noise cannot excuse more
        // than the tolerance on a scale of 1.
        const double plain = miss / std::max(1.0, std::abs(sample.measured));
        return miss > unresolved ? std::max(plain, (miss - unresolved) / largest) : plain;
      };
      double error = relative(resolution);
      if (error > tolerance && error > worst)
        error = relative(resolution + margin * spread(objective, variable, sample, step));
      if (std::isnan(error)) error = std::numeric_limits<double>::infinity();
      if (error <= worst) continue;
      worst = error;
      report = {error <= tolerance,
                fmt::format("element {} of {}: the gradient is {:.9g}, and differences give {:.9g}",
                            sample.element, printable(name), sample.claimed, sample.measured)};
    }
  }
  return report;
}

}  // namespace gradcut
