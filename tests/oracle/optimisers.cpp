// Trains a small network in float64 for 100 steps with each optimiser and schedule, and writes the
// weights after each step, for PyTorch to repeat. Usage: oracle_optimisers CASE FILE

#include <iostream>

#include "gradcut/gradcut.hpp"

namespace gc = gradcut;

namespace {

std::map<std::string, gc::TrainOptions> cases() {
  const gc::SGD sgd{.rate = 0.05};
  return {
      {"sgd", {.optimiser = gc::SGD{.rate = 0.05, .weight_decay = 0.01}}},
      {"momentum", {.optimiser = gc::SGD{.rate = 0.05, .momentum = 0.9}}},
      {"nesterov", {.optimiser = gc::SGD{.rate = 0.05, .momentum = 0.9, .nesterov = true}}},
      {"adam", {.optimiser = gc::Adam{.rate = 0.01, .weight_decay = 0.01}}},
      {"adamw", {.optimiser = gc::AdamW{.rate = 0.01}}},
      {"rmsprop", {.optimiser = gc::RMSprop{.rate = 0.001}}},
      {"centred", {.optimiser = gc::RMSprop{.rate = 0.001, .momentum = 0.5, .centred = true}}},
      {"adagrad", {.optimiser = gc::Adagrad{}}},
      {"lbfgs",
       {.optimiser = gc::LBFGS{.rate = 0.1, .iterations = 1, .history = 5, .line_search = false}}},
      {"groups", {.optimiser = gc::AdamW{.rate = 0.01}, .step = {.groups = {{{"b"}, 0.5, 0.2}}}}},
      {"clipping", {.optimiser = sgd, .step = {.clip_value = 0.2, .clip_norm = 0.3}}},
      {"linear", {.optimiser = sgd, .schedule = {0, gc::LinearDecay{0.1}}}},
      {"cosine", {.optimiser = sgd, .schedule = {10, gc::CosineDecay{0.1}}}},
      {"step", {.optimiser = sgd, .schedule = {0, gc::StepDecay{30, 0.5}}}},
      {"plateau", {.optimiser = sgd, .schedule = {0, gc::PlateauDecay{0.5, 2, 0.05}}}},
  };
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  gc::Random random(0);
  gc::Batch all{{"x", random.normal({20, 4}, 1, gc::f64)},
                {"y", random.normal({20, 2}, 1, gc::f64)}};
  const gc::Data data = gc::dataset(all);
  gc::Program program;
  const gc::Value hidden =
      gc::tanh(gc::matmul(program.input("x", gc::f64, {20, 4}),
                          program.parameter("a", random.normal({4, 6}, 0.5, gc::f64))));
  const gc::Value y =
      gc::matmul(hidden, program.parameter("b", random.normal({6, 2}, 0.5, gc::f64)));
  program.output("loss", gc::mse_loss(y, program.input("y", gc::f64, {20, 2})));

  gc::TrainOptions options = cases().at(argv[1]);
  options.epochs = 100;
  options.shuffle = false;
  options.callbacks = {[&](const gc::Progress& progress) {
    for (const std::string name : {"a", "b"})
      all[name + std::to_string(progress.step)] = program.state(name).clone();
    return true;
  }};
  gc::train(program, data, options);
  gc::save_safetensors(all, argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
