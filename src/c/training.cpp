#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "c/boundary.hpp"
#include "c/settings.hpp"
#include "gradcut/io.hpp"
#include "gradcut/losses.hpp"
#include "train/stepper.hpp"

using namespace gradcut;
using namespace gradcut::c;

// NOLINTBEGIN(readability-identifier-naming)
struct gradcut_optimiser {
  gradcut_optimiser(std::shared_ptr<const Function> function, const TrainingSettings& settings)
      : model(std::move(function)),
        updater(*model, settings.optimiser,
                {.device = model->options().device, .threads = model->options().threads},
                settings.step) {}

  std::shared_ptr<const Function> model;
  Updater updater;
};

struct gradcut_trainer {
  /// The stepper refers to these two.
  Program objective;
  TrainOptions options;
  std::unique_ptr<training::Stepper> stepper;
  double rate = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr const char* rate_name = "training.rate";
constexpr const char* random_name = "training.random_calls";

Value loss_of(Program& program, const std::string& name) {
  const std::vector<std::string> losses{"cross_entropy", "binary_cross_entropy", "mse", "l1",
                                        "huber"};
  const Values outputs = program.outputs();
  if (std::ranges::count(losses, name) == 0) {
    if (std::ranges::count(outputs, name, &Value::name) > 0) return mean(program.value(name));
    fail("the setting loss must be one of {}, or an output of the model, not {}{}", join(losses),
         printable(name), suggestion(name, losses));
  }
  if (outputs.empty() || (name == "cross_entropy" && outputs[0].rank() < 2))
    fail("the model has no output that {} could take", name);
  const Value& y = outputs[0];
  if (name == "cross_entropy") {
    // An image's classes are its channels.
    const std::int64_t axis = y.rank() > 3 ? 1 : std::ssize(y.shape()) - 1;
    return cross_entropy(y,
                         program.input("training.target", i64, Shape(y.rank() - 1, Dim::unknown())),
                         {.axis = axis});
  }
  const Value target = program.input("training.target", y.dtype(), Shape(y.rank(), Dim::unknown()));
  if (name == "binary_cross_entropy") return binary_cross_entropy_with_logits(y, target);
  return name == "mse" ? mse_loss(y, target)
                       : (name == "l1" ? l1_loss(y, target) : huber_loss(y, target));
}

double checked_rate(double rate) {
  if (!(rate >= 0) || std::isinf(rate)) throw BadArgument(fmt::format("a rate cannot be {}", rate));
  return rate;
}

}  // namespace

gradcut_status gradcut_optimiser_create(const gradcut_function* function, const char* settings,
                                        gradcut_optimiser** optimiser) {
  return create(optimiser, [&] {
    return std::make_unique<gradcut_optimiser>(given(function, "the function")->function,
                                               training_settings(settings, false));
  });
}

gradcut_status gradcut_optimiser_step(gradcut_optimiser* optimiser,
                                      const gradcut_results* gradients) {
  return guarded([&] {
    given(optimiser, "the optimiser")->updater.step(given(gradients, "the gradients")->results);
  });
}

gradcut_status gradcut_optimiser_set_rate(gradcut_optimiser* optimiser, double rate) {
  return guarded([&] {
    given(optimiser, "the optimiser")
        ->updater.function()
        .set_state("optimiser.rate", scalar(checked_rate(rate)));
  });
}

void gradcut_optimiser_free(gradcut_optimiser* optimiser) { delete optimiser; }

gradcut_status gradcut_trainer_create(const gradcut_model* model, const char* settings,
                                      gradcut_trainer** trainer) {
  return create(trainer, [&] {
    const TrainingSettings chosen = training_settings(settings, true);
    auto own = std::make_unique<gradcut_trainer>();
    own->objective = given(model, "the model")->program;
    const Value loss = loss_of(own->objective, chosen.loss);
    own->objective.clear_outputs();
    own->objective.output("training.loss", loss);
    own->options = {.optimiser = chosen.optimiser, .step = chosen.step, .options = chosen.options};
    own->stepper = training::Stepper::make(own->objective, own->options);
    own->rate = std::visit([](const auto& kind) { return kind.rate; }, chosen.optimiser);
    return own;
  });
}

gradcut_status gradcut_trainer_step(gradcut_trainer* trainer, const gradcut_tensor* const* inputs,
                                    size_t count, double* loss) {
  if (loss != nullptr) *loss = 0;
  return guarded([&] {
    given(trainer, "the trainer");
    const Results outputs =
        trainer->stepper->run({tensors_of(inputs, count), 1}, true, trainer->rate);
    if (loss != nullptr) *loss = outputs[0].item();
  });
}

gradcut_status gradcut_trainer_set_rate(gradcut_trainer* trainer, double rate) {
  return guarded([&] { given(trainer, "the trainer")->rate = checked_rate(rate); });
}

gradcut_status gradcut_trainer_save(const gradcut_trainer* trainer, const char* path) {
  return guarded([&] {
    training::Tensors state = given(trainer, "the trainer")->stepper->state();
    state[rate_name] = scalar(trainer->rate);
    state[random_name] = scalar(trainer->stepper->function().random_calls());
    save_checkpoint(std::move(state), given(path, "the path"));
  });
}

gradcut_status gradcut_trainer_load(gradcut_trainer* trainer, const char* path) {
  return guarded([&] {
    given(trainer, "the trainer");
    const training::Tensors state = load_checkpoint(given(path, "the path"));
    try {
      if (!state.contains(rate_name) || !state.contains(random_name))
        fail("gradcut_trainer_save did not write it");
      const double rate = state.at(rate_name).item();
      const std::uint64_t calls = state.at(random_name).reshape({}).to_vector<std::uint64_t>()[0];
      trainer->stepper->set_state(state);
      trainer->stepper->function().set_random_calls(calls);
      trainer->rate = rate;
    } catch (const Error& error) {
      fail("cannot resume from {}: {}", path, error.what());
    }
  });
}

void gradcut_trainer_free(gradcut_trainer* trainer) { delete trainer; }
