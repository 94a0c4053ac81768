#include "base/fail.hpp"
#include "base/storage.hpp"
#include "c/boundary.hpp"
#include "c/settings.hpp"
#include "gradcut/detail/option_table.hpp"
#include "gradcut/io.hpp"
#include "train/common.hpp"
#include "train/saved_state.hpp"

using namespace gradcut;
using namespace gradcut::c;

struct gradcut_optimiser {  // NOLINT(readability-identifier-naming)
  gradcut_optimiser(std::shared_ptr<Function> function, const TrainOptions& settings)
      : model(std::move(function)),
        updater(*model, settings.optimiser,
                {.device = model->options().device, .threads = model->options().threads},
                settings.step),
        frozen(model->program(), trained()) {}

  std::vector<std::string> trained() {
    std::vector<std::string> names;
    for (const Value& parameter : updater.function().program().parameters())
      names.push_back(parameter.name());
    return names;
  }

  /// The live tensors of the model and of the optimiser.
  training::Tensors state() {
    training::Tensors all;
    for (const Program& program : {model->program(), updater.function().program()}) {
      for (const Value& value : training::state_of(program))
        all[value.name()] = program.state(value.name());
    }
    return all;
  }

  std::shared_ptr<Function> model;
  Updater updater;
  training::FrozenWeights frozen;
};

gradcut_status gradcut_optimiser_create(const gradcut_function* function, const char* settings,
                                        gradcut_optimiser** optimiser) {
  return create(optimiser, [&] {
    return std::make_unique<gradcut_optimiser>(
        given(function, "the function")->function,
        step_settings(settings_of(settings, detail::OptionInfo::updating)));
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

gradcut_status gradcut_optimiser_warm_up(gradcut_optimiser* optimiser) {
  return guarded([&] {
    const Function& update = given(optimiser, "the optimiser")->updater.function();
    std::vector<Tensor> gradients;
    for (const Value& input : update.program().inputs()) {
      gradients.push_back(
          uninitialised(input.dtype(), to_sizes(input.shape()), update.options().device));
    }
    update.warm_up(CallKind::run, gradients);
  });
}

gradcut_status gradcut_optimiser_save(gradcut_optimiser* optimiser, const char* path) {
  return guarded([&] {
    training::Tensors state = given(optimiser, "the optimiser")->state();
    optimiser->frozen.leave_out(state);
    state[random_name] = scalar(optimiser->model->random_calls());
    save_checkpoint(std::move(state), given(path, "the path"));
  });
}

gradcut_status gradcut_optimiser_load(gradcut_optimiser* optimiser, const char* path) {
  return guarded([&] {
    given(optimiser, "the optimiser");
    training::Tensors state = load_checkpoint(given(path, "the path"));
    try {
      if (!state.contains(random_name)) fail("gradcut_optimiser_save did not write it");
      const std::uint64_t calls = state.at(random_name).reshape({}).to_vector<std::uint64_t>()[0];
      optimiser->frozen.put_back(state);
      training::load_state(optimiser->state(), state, {});
      optimiser->model->set_random_calls(calls);
    } catch (const Error& error) {
      fail("cannot resume from {}: {}", path, error.what());
    }
  });
}

void gradcut_optimiser_free(gradcut_optimiser* optimiser) { delete optimiser; }
