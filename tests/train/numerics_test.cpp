// 16-bit weights, gradients that are not finite, the direction of metrics, and the choice of a
// rate.
#include <cmath>

#include "support/training.hpp"

namespace {

/// The loss is the mean of x w, so the gradient of w is the mean of x.
gc::Program slope_of(gc::DType dtype, double start = 1) {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch"});
  const gc::Value w = program.parameter("w", gc::full({}, start, dtype));
  program.output("loss", gc::mean(x * gc::cast(w, gc::f32)));
  return program;
}

/// The gradient of the norm of a row of zeros is NaN, though its loss is finite.
gc::Program norms() {
  gc::Program program;
  const gc::Value h =
      program.input("x", gc::f32, {"batch", 2}) * program.parameter("w", floats({1, 1}));
  program.output("loss", gc::mean(gc::sqrt(gc::sum(h * h, {1}))));
  return program;
}

}  // namespace

TEST_CASE("16-bit weights take the steps of float32 ones, however small each is") {
  const gc::Tensor x = floats({1.0F / 8192});
  for (const gc::DType dtype : {gc::f16, gc::bf16}) {
    for (const gc::Optimiser& optimiser : std::vector<gc::Optimiser>{
             gc::SGD{.rate = 1}, gc::SGD{.rate = 0.1, .momentum = 0.9, .nesterov = true},
             gc::Adam{.rate = 1e-4}, gc::AdamW{.rate = 1e-4, .weight_decay = 1},
             gc::RMSprop{.rate = 1e-4, .centred = true}, gc::Adagrad{.rate = 1e-3}}) {
      INFO(to_string(dtype), " with optimiser ", optimiser.index());
      const gc::Function narrow(gc::training_step(slope_of(dtype), optimiser, {.average = 0.99}));
      const gc::Function wide(gc::training_step(slope_of(gc::f32), optimiser, {.average = 0.99}));
      for (int step = 0; step < 100; ++step) {
        narrow.run({x});
        wide.run({x});
      }
      CHECK(wide.state("w").item() < 0.995);
      CHECK(distance(narrow.state("optimiser.master.w"), wide.state("w")) < 1e-6);
      CHECK(distance(narrow.state("optimiser.average.w"), wide.state("optimiser.average.w")) <
            1e-6);
      CHECK(same_bits(narrow.state("w"), wide.state("w").to(dtype)));
    }
  }
}

TEST_CASE("a 16-bit weight that is set from outside does not return to its master copy") {
  gc::Function step(gc::training_step(slope_of(gc::f16), gc::SGD{.rate = 0.25}));
  step.run({floats({1})});
  step.state("w").copy_from(gc::scalar(5.0F));
  step.run({floats({1})});
  CHECK(step.state("w").item() == 4.75);
}

TEST_CASE("L-BFGS adds up moves that a 16-bit weight cannot show") {
  const gc::Program program = slope_of(gc::bf16);
  const gc::LBFGS settings{.rate = 1e-3, .iterations = 1, .line_search = false};
  gc::train(program, gc::dataset({{"x", floats({1})}}), {.optimiser = settings, .epochs = 125});
  CHECK(program.state("w").item() == 0.875);
}

TEST_CASE("in train, a float16 gradient neither vanishes nor overflows, and no step is skipped") {
  for (const std::int64_t accumulate : {1, 2}) {
    for (const float slope : {0x1p-30F, 1.0F, 0x1p20F}) {
      const gc::Program program = slope_of(gc::f16);
      gc::train(program, gc::dataset({{"x", floats({slope, slope})}}),
                {.optimiser = gc::SGD{.rate = 0.25 / slope},
                 .batch = 2 / accumulate,
                 .accumulate = accumulate});
      CHECK(program.state("w").item() == 0.75);
    }
  }
}

TEST_CASE("a gradient that is not finite stops train, names its op, and changes nothing") {
  const gc::Data rows = gc::dataset({{"x", floats({3, 4, 0, 0}, {2, 2})}});
  const TemporaryFolder folder;
  for (gc::TrainOptions options : std::vector<gc::TrainOptions>{{},
                                                                {.optimiser = gc::LBFGS{}},
                                                                {.step = {.clip_norm = 1}},
                                                                {.batch = 1, .accumulate = 2}}) {
    const gc::Program program = norms();
    options.checkpoint = folder / "run";
    check_error([&] { gc::train(program, rows, options); },
                {"at step 1", "the gradient of w has", "sqrt", "numerics_test.cpp"});
    CHECK(Numbers(program.state("w")) == Numbers{1, 1});
    CHECK(folder.files().empty());
  }
  const gc::Program program = norms();
  gc::train(program, rows,
            {.optimiser = gc::SGD{.rate = 1}, .step = {.skip_non_finite = true}, .batch = 1});
  CHECK(distance(program.state("w"), floats({-0.8F, -2.2F})) < 1e-6);
}

TEST_CASE("a weight that finite gradients overflow reaches no checkpoint") {
  const TemporaryFolder folder;
  check_error(
      [&] {
        gc::train(slope_of(gc::f16, 60000), gc::dataset({{"x", floats({-10000})}}),
                  {.optimiser = gc::SGD{.rate = 1}, .checkpoint = folder / "run"});
      },
      {"w has overflowed to inf"});
  CHECK(folder.files().empty());
}

TEST_CASE("the best epoch is the one whose accuracy is highest, unless the options say otherwise") {
  const auto best_epoch = [](const std::string& metric, std::optional<bool> maximise) {
    gc::Program program = slope_of(gc::f32);
    program.output(metric, -program.value("w"));
    return gc::train(program, gc::dataset({{"x", floats({1})}}),
                     {.epochs = 3, .monitor = metric, .maximise = maximise})
        .best_epoch;
  };
  for (const char* name : {"accuracy", "top5_Accuracy", "val.acc", "f1"})
    CHECK(best_epoch(name, {}) == 3);
  for (const char* name : {"mae", "dice_loss", "acceleration"}) CHECK(best_epoch(name, {}) == 1);
  CHECK(best_epoch("accuracy", false) == 1);
  CHECK(best_epoch("mae", true) == 3);

  gc::Scheduler plateau({0, gc::PlateauDecay{0.5, 0}}, 10);
  for (const double accuracy : {0.5, 0.6, 0.7}) plateau.observe("accuracy", accuracy);
  CHECK(plateau.factor(0) == 1);
  plateau.observe("accuracy", 0.6);
  CHECK(plateau.factor(0) == 0.5);
}

TEST_CASE("a fresh model keeps the default rate, and the trial changes nothing") {
  const Problem problem(300, true);
  const gc::Program program = problem.objective();
  const gc::RateChoice choice = gc::choose_rate(program, problem.data(), {.epochs = 100});
  CHECK(choice.rate == 1e-3);
  CHECK(choice.steps * std::ssize(choice.losses) <= 100);
  CHECK(state_distance(program, problem.objective()) == 0);
  CHECK(gc::choose_rate(program, problem.data(), {.epochs = 100}).losses == choice.losses);
}

TEST_CASE("a trained model that the default rate would harm gets a smaller one") {
  gc::Random random(0);
  const gc::Tensor x = random.normal({256, 64}, 10);
  const gc::Tensor right = random.normal({64}, 0.01);
  const gc::Tensor y =
      evaluate({x, right}, [](const Values& in) { return gc::matmul(in[0], in[1]); });
  const gc::Data rows = gc::dataset({{"x", x}, {"y", y}});
  const auto nearly_right = [&] {
    gc::Program program;
    const gc::Value w =
        program.parameter("w", evaluate({right}, [](const Values& in) { return in[0] * 1.01; }));
    program.output("loss", gc::mse_loss(gc::matmul(program.input("x", gc::f32, {"batch", 64}), w),
                                        program.input("y", gc::f32, {"batch"})));
    return program;
  };
  const auto loss_after = [&](const gc::Optimiser& optimiser) {
    const gc::Program program = nearly_right();
    gc::train(program, rows, {.optimiser = optimiser, .epochs = 2});
    return gc::evaluate(program, rows).at("loss");
  };
  const double first = gc::evaluate(nearly_right(), rows).at("loss");
  CHECK(loss_after(gc::Adam{}) > first);
  CHECK(loss_after(gc::Adam{.rate = gc::choose_rate(nearly_right(), rows, {.epochs = 2}).rate}) <
        first / 2);
  CHECK(
      loss_after(gc::SGD{
          .rate =
              gc::choose_rate(nearly_right(), rows, {.optimiser = gc::SGD{}, .epochs = 2}).rate}) <
      first / 2);
}
