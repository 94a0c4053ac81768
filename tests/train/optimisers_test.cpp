#include <cmath>

#include "support/support.hpp"

namespace {

/// loss = w^2, from w = 1.
gc::Program bowl(gc::DType dtype = gc::f32) {
  gc::Program program;
  const gc::Value w = program.parameter("w", gc::ones({19}, dtype));
  program.output("loss", gc::sum(w * w));
  return program;
}

double weight_of(const gc::Function& f) { return f.state("w").to_vector<double>().back(); }

}  // namespace

TEST_CASE("SGD follows its formula, with and without momentum") {
  for (const gc::Options& options : all_devices()) {
    for (const double momentum : {0.0, 0.5}) {
      const gc::Function step(
          gc::training_step(bowl(), "loss", gc::SGD{.rate = 0.125, .momentum = momentum}), options);
      CHECK(step.run()["loss"].item() == 19);
      CHECK(weight_of(step) == 0.75);
      step.run();
      CHECK(weight_of(step) == (momentum == 0 ? 0.5625 : 0.4375));
    }
  }
}

TEST_CASE("Adam follows the formula of Kingma and Ba") {
  for (const gc::Options& options : all_devices()) {
    for (const gc::DType dtype : {gc::f32, gc::f64}) {
      const gc::Function step(
          gc::training_step(bowl(dtype), "loss", gc::Adam{0.05, 0.8, 0.95, 0.01}), options);
      double w = 1;
      double mean = 0;
      double square = 0;
      for (int t = 1; t <= 30; ++t) {
        mean = 0.8 * mean + 0.2 * 2 * w;
        square = 0.95 * square + 0.05 * 4 * w * w;
        w -= 0.05 * mean / (1 - std::pow(0.8, t)) /
             (std::sqrt(square / (1 - std::pow(0.95, t))) + 0.01);
        step.run();
        CHECK(std::abs(weight_of(step) - w) < (dtype == gc::f32 ? 1e-6 : 1e-14));
      }
    }
  }
}

TEST_CASE("an Updater after forward and backward gives the bits of the whole step") {
  const gc::Function whole(gc::training_step(bowl(), "loss", gc::Adam{}));
  gc::Function model(bowl());
  gc::Updater updater(model, gc::Adam{});
  for (int i = 0; i < 5; ++i) {
    whole.run();
    model.set_state("w", model.state("w").clone());
    updater.step(model.forward().tape.backward());
  }
  CHECK(weight_of(model) < 1);
  CHECK(same_bits(model.state("w"), whole.state("w")));
}

TEST_CASE("a new rate rebuilds no plan, eval takes no step, and a saved step resumes exactly") {
  gc::Function step(gc::training_step(bowl(), "loss", gc::Adam{.rate = 0.25, .epsilon = 0}));
  step.eval();
  CHECK(weight_of(step) == 1);
  step.run();
  CHECK(weight_of(step) == doctest::Approx(0.75));
  step.set_state("optimiser.rate", gc::scalar(0.01));
  const TemporaryFolder folder;
  gc::save(step.program(), folder / "step.json");
  const gc::Function resumed(gc::load(folder / "step.json"));
  step.run();
  resumed.run();
  CHECK(weight_of(step) == doctest::Approx(0.74).epsilon(0.001));
  CHECK(same_bits(resumed.state("w"), step.state("w")));
  CHECK(step.statistics().misses == 2);
}

TEST_CASE("a step that cannot train is refused") {
  gc::Program program = bowl();
  check_error([&] { gc::training_step(program, "los", gc::SGD{}); }, {"did you mean loss?"});
  check_error([&] { gc::training_step(program, "w", gc::SGD{}); },
              {"must be a scalar, not f32[19]"});
  check_error([&] { gc::training_step(program, "loss", gc::Adam{.beta1 = 1}); },
              {"beta1", "below 1"});
  check_error([&] { gc::training_step(program, "loss", gc::SGD{.rate = NAN}); }, {"rate"});
  program.freeze("w");
  check_error([&] { gc::training_step(program, "loss", gc::SGD{}); }, {"nothing to train"});
}
