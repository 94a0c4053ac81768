// Optimisers. Their updates are ops of a program, and their settings and moments are its buffers:
// `optimiser.rate`, `optimiser.step`, `optimiser.mean.<parameter>` and so on. So setting a new rate
// with `set_state` rebuilds no plan, and saving the program saves the optimiser.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "gradcut/function.hpp"

namespace gradcut {

struct Sgd {
  double rate = 0.01;
  double momentum = 0;
};

struct Adam {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

using Optimiser = std::variant<Sgd, Adam>;

/// The program followed by the gradients of its output `loss` and an update of each parameter that
/// is not frozen and that the loss depends on. `Function::run` then takes a whole step in one plan,
/// and `Function::eval` still only computes the outputs.
Program training_step(Program program, const std::string& loss, const Optimiser& optimiser);

/// The same, where the loss is the first output.
Program training_step(Program program, const Optimiser& optimiser);

/// Applies the gradients that a tape returns, for a loss that the host computes itself.
class Updater {
 public:
  /// Without options, it runs on the model's device.
  Updater(const Function& model, const Optimiser& optimiser)
      : Updater(model, optimiser,
                {.device = model.options().device, .cuda = model.options().cuda}) {}
  /// It updates the tensors that are bound to `model` at the time of each step. To learn which get
  /// a gradient, it runs the model's `before_autodiff` hooks once more.
  Updater(const Function& model, const Optimiser& optimiser, Options options);
  Updater(const Function&& model, const Optimiser& optimiser, Options options = {}) = delete;

  /// Leaves alone the parameters that have no gradient.
  void step(const Results& gradients);

  /// What runs the update, and holds the optimiser's state.
  Function& function() { return update_; }

 private:
  const Function& model_;
  std::vector<std::string> parameters_;
  Function update_;
  std::vector<Tensor> arguments_;
};

}  // namespace gradcut
