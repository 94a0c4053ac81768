// Trains a network through a loss that plain C++ computes between forward and backward. The network
// chooses the speed of a throw, and a simulation with air drag says how far off it lands.
// Usage: host_loss [STEPS]

#include <cmath>

#include <gradcut/gradcut.hpp>

#include "example.hpp"
#include "progress.hpp"

namespace gc = gradcut;
namespace nn = gc::nn;

namespace {

/// How far a ball flies that is thrown at 45 degrees.
double range_of(double speed) {
  constexpr double tick = 0.005;
  double x = 0;
  double y = 0;
  double vx = speed / std::sqrt(2.0);
  double vy = vx;
  while (y + vy * tick >= 0) {
    const double drag = 0.02 * std::hypot(vx, vy);
    vx -= drag * vx * tick;
    vy -= (drag * vy + 9.81) * tick;
    x += vx * tick;
    y += vy * tick;
  }
  return x - vx * y / vy;
}

void run(const CommandLine& command) {
  constexpr std::int64_t batch = 32;
  nn::Sequential net(nn::Linear(1, 16), nn::Tanh(), nn::Linear(16, 1), nn::Softplus());
  const gc::Function model(
      gc::trace([&](const gc::Value& goal) { return 2 + 10 * net(goal / 10 - 1); },
                gc::Type{gc::f32, {batch, 1}}));
  gc::Updater adam(model, gc::Adam{.rate = 1e-2});
  gc::Random random(0);
  double loss = 0;
  for (int done = 1, steps = command.number(0, 1000); done <= steps; ++done) {
    const gc::Tensor goals = random.uniform({batch, 1}, 2, 20);
    auto [speeds, tape] = model.forward({goals});

    std::vector<float> slopes;
    loss = 0;
    for (std::size_t i = 0; i < batch; ++i) {
      const double speed = speeds[0].read<float>()[i];
      const double miss = range_of(speed) - goals.read<float>()[i];
      loss += miss * miss / batch;
      slopes.push_back(static_cast<float>(
          2 * miss * (range_of(speed + 0.05) - range_of(speed - 0.05)) / 0.1 / batch));
    }
    adam.step(tape.backward({gc::tensor(slopes).reshape({batch, 1})}));
    show_progress("training", done, steps, loss);
  }
  std::cout << "typical miss " << std::sqrt(loss) << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, run); }
