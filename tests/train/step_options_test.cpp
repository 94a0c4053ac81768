// What can be done to the gradients of a step, the rarer optimisers, and schedules.
#include <cmath>

#include "support/support.hpp"

namespace {

/// The gradients of a and b are the input's two elements.
gc::Function linear_step(const gc::Optimiser& optimiser, const gc::StepOptions& options) {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {2});
  program.output("loss", program.parameter("a", gc::scalar(1.0F)) * x[0] +
                             program.parameter("b", gc::scalar(1.0F)) * x[1]);
  return gc::Function(gc::training_step(program, optimiser, options));
}

Numbers after(const gc::Function& step, float first, float second) {
  step.run({floats({first, second})});
  const auto rounded = [&](const char* name) {
    return std::round(step.state(name).item() * 1e4) / 1e4;
  };
  return {rounded("a"), rounded("b")};
}

const gc::SGD plain{.rate = 1};

}  // namespace

TEST_CASE("each optimiser's first steps are those of its formula") {
  const gc::Function nesterov =
      linear_step(gc::SGD{.rate = 1, .momentum = 0.5, .nesterov = true}, {});
  CHECK(after(nesterov, 2, 0) == Numbers{-2, 1});
  CHECK(after(nesterov, 0, 0) == Numbers{-2.5, 1});
  CHECK(after(linear_step(gc::AdamW{.rate = 0.1, .weight_decay = 2}, {}), 5, 0) ==
        Numbers{0.7, 0.8});
  CHECK(after(linear_step(gc::Adam{.rate = 0.1, .weight_decay = 2}, {}), 5, -3) ==
        Numbers{0.9, 1.1});
  CHECK(after(linear_step(gc::RMSprop{.rate = 0.1, .alpha = 0.75}, {}), 3, -1) ==
        Numbers{0.8, 1.2});
  CHECK(after(linear_step(gc::RMSprop{.rate = 0.1, .alpha = 0.5, .momentum = 0.9, .centred = true},
                          {}),
              3, -1) == Numbers{0.8, 1.2});
  const gc::Function adagrad = linear_step(gc::Adagrad{.rate = 1}, {});
  after(adagrad, 3, 0);
  CHECK(after(adagrad, 4, 0) == Numbers{-0.8, 1});
  check_error([] { linear_step(gc::LBFGS{}, {}); }, {"LBFGSSolver"});
}

TEST_CASE("gradients are clipped by value and by their common norm") {
  CHECK(after(linear_step(plain, {.clip_value = 2}), 3, -1) == Numbers{-1, 2});
  CHECK(after(linear_step(plain, {.clip_norm = 1}), 3, 4) == Numbers{0.4, 0.2});
  CHECK(after(linear_step(plain, {.clip_norm = 10}), 3, 4) == Numbers{-2, -3});
}

TEST_CASE("groups and patterns choose rates, decays and what is frozen") {
  const gc::SGD decaying{.rate = 1, .weight_decay = 0.5};
  CHECK(after(linear_step(decaying, {.groups = {{{"b*"}, 0.25, 0}}}), 1, 1) == Numbers{-0.5, 0.75});
  CHECK(after(linear_step(plain, {.freeze = {"a"}}), 1, 1) == Numbers{1, 0});
  check_error([] { linear_step(plain, {.freeze = {"c*"}}); }, {"c* fits no parameter"});
  check_error([] { linear_step(plain, {.groups = {{{"?"}}}}); }, {"? fits no parameter"});
}

TEST_CASE(
    "a step with a gradient that is not finite is skipped, and halves the scale of the loss") {
  const gc::Function step =
      linear_step(gc::Adam{.rate = 0.5}, {.loss_scaling = gc::LossScaling{1024, 2}});
  CHECK(after(step, 1e36F, 1) == Numbers{1, 1});
  CHECK(step.state("optimiser.step").item() == 0);
  CHECK(step.state("optimiser.skipped").item() == 1);
  CHECK(after(step, 1, -1) == Numbers{0.5, 1.5});
  CHECK(step.state("optimiser.loss_scale").item() == 512);
  after(step, 1, -1);
  CHECK(step.state("optimiser.loss_scale").item() == 1024);
  CHECK(after(linear_step(plain, {.loss_scaling = gc::LossScaling{}}), 2, 3) == Numbers{-1, -2});
  CHECK(after(linear_step(plain, {.skip_non_finite = true}), NAN, 3) == Numbers{1, 1});
}

TEST_CASE("the average follows the weights") {
  const gc::Function step = linear_step(plain, {.average = 0.75});
  after(step, 4, 0);
  after(step, 0, 0);
  CHECK(step.state("optimiser.average.a").item() == -0.75);
}

TEST_CASE("schedules warm up and decay") {
  const auto factors = [](const gc::Schedule& schedule) {
    const gc::Scheduler scheduler(schedule, 6);
    std::vector<double> all(7);
    for (int step = 0; step < 7; ++step) all[step] = std::round(scheduler.factor(step) * 1e3) / 1e3;
    return Numbers(gc::tensor(all));
  };
  CHECK(factors({2, gc::LinearDecay{0.2}}) == Numbers{0.5, 1, 1, 0.8, 0.6, 0.4, 0.2});
  CHECK(factors({0, gc::CosineDecay{}}) == Numbers{1, 0.933, 0.75, 0.5, 0.25, 0.067, 0});
  CHECK(factors({0, gc::StepDecay{3, 0.5}}) == Numbers{1, 1, 1, 0.5, 0.5, 0.5, 0.25});
  gc::Scheduler plateau({0, gc::PlateauDecay{0.5, 1}}, 10);
  for (const double metric : {3, 2, 2}) plateau.observe(metric);
  gc::Scheduler resumed({}, 10);
  resumed.set_state(plateau.state());
  CHECK(resumed.factor(0) == 1);
  resumed.observe(2);
  CHECK(resumed.factor(0) == 0.5);
  check_error([] { gc::Scheduler({0, gc::StepDecay{0}}, 1); }, {"1 step or more"});
}

TEST_CASE("L-BFGS finds the bottom of Rosenbrock's valley, and steps round a wall of NaN") {
  gc::Program program;
  const gc::Value p = program.parameter("p", gc::tensor({-1.2, 1.0}));
  const gc::Value valley = 100 * gc::pow(p[1] - p[0] * p[0], 2) + gc::pow(1 - p[0], 2);
  program.output("loss", valley + 0 * gc::sqrt(1.2 - p[1]));
  gc::LBFGSSolver solver(program, {.iterations = 100, .change_tolerance = 1e-15});
  CHECK(solver.step()[0].item() == doctest::Approx(24.2));
  CHECK(distance(program.state("p"), gc::tensor({1.0, 1.0})) < 1e-6);
}
