// A custom op: Lambert's W, the inverse of w exp(w). Its kernel iterates, and its gradient is a
// formula. The example checks one against the other, and then fits a parameter through the op.
// Usage: custom_op [STEPS]

#include <cmath>

#include <gradcut/gradcut.hpp>

#include "example.hpp"

namespace gc = gradcut;

namespace {

void lambert_kernel(gc::KernelCall& call) {
  const std::span<double> x = call.inputs[0].as<double>();
  const std::span<double> out = call.outputs[0].as<double>();
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (x[i] < 0) throw gc::Error("it takes no negative number");
    double w = std::log1p(x[i]);
    for (int turn = 0; turn < 20; ++turn) w -= (w - x[i] * std::exp(-w)) / (1 + w);
    out[i] = w;
  }
}

gc::Value lambert(const gc::Value& x) { return gc::apply("example.lambert_w", {x})[0]; }

void run(const CommandLine& command) {
  gc::register_op({
      .name = "example.lambert_w",
      .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
      .kernel = lambert_kernel,
      .gradient =
          [](const gc::GradientCall& call) {
            return gc::Values{call.seeds[0] * gc::exp(-call.outputs[0]) / (1 + call.outputs[0])};
          },
  });
  const gc::Tensor x = gc::Random(0).uniform({16}, 0.1, 5, gc::f64);
  if (const gc::GradcheckReport report = gc::gradcheck(gc::trace(lambert, x), {x}); !report.passed)
    throw gc::Error(report.message);

  // Finds the k for which W(k x) gives what W(3 x) does.
  const auto slope = gc::grad([](const gc::Value& k, const gc::Value& points) {
    return gc::mse_loss(lambert(k * points), lambert(3 * points));
  });
  double k = 1;
  for (int left = command.number(0, 200); left > 0; --left) k -= 4 * slope(gc::scalar(k), x).item();
  std::cout << "error in k " << std::abs(k - 3) << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, run); }
