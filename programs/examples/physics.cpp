// A physics-informed network. It learns a damped oscillator from its equation alone:
// u'' + 2 u' + 17 u = 0, with u(0) = 1 and u'(0) = -1. The solution is exp(-t) cos(4 t).
// Usage: physics [STEPS]

#include <gradcut/gradcut.hpp>

#include "example.hpp"
#include "progress.hpp"

namespace gc = gradcut;
namespace nn = gc::nn;

namespace {

void run(const CommandLine& command) {
  nn::Sequential net(nn::Linear(1, 32), nn::Tanh(), nn::Linear(32, 32), nn::Tanh(),
                     nn::Linear(32, 1));
  // This form meets the initial conditions whatever the network does.
  const auto u = [&](const gc::Value& t) { return 1 - t + t * t * net(4 * t - 2); };
  const auto velocity = gc::grad(u);
  const auto acceleration = gc::grad(velocity);

  const gc::Program program = gc::trace([&] {
    const gc::Value t = gc::uniform({128, 1});
    return gc::mse_loss(acceleration(t) + 2 * velocity(t) + 17 * u(t), 0);
  });
  const gc::Function step(gc::training_step(program, gc::Adam{.rate = 3e-3}), {.seed = 0});
  for (int done = 1, steps = command.number(0, 5000); done <= steps; ++done)
    show_progress("training", done, steps, step.run()[0].item());

  const auto worst_error = gc::compile([&] {
    const gc::Value t = gc::arange(101)[{gc::all, gc::new_axis}] / 100;
    return gc::max(gc::abs(u(t) - gc::exp(-t) * gc::cos(4 * t)));
  });
  std::cout << "largest error " << worst_error().item() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, run); }
