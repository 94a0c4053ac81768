// What a checkpoint holds, when it is written, and which runs it refuses.
#include <filesystem>

#include "support/training.hpp"

namespace {

using Event = gc::Progress::Event;

gc::Program adapted(const Problem& problem) {
  return gc::add_lora(problem.objective(), {.rank = 2});
}

}  // namespace

TEST_CASE("a checkpoint holds no frozen weight, and resumes only where those are the same") {
  const TemporaryFolder folder;
  const Problem problem(40);
  const gc::Program straight = adapted(problem);
  gc::train(straight, problem.data(), {.epochs = 2});

  gc::TrainOptions options{.checkpoint = folder / "run", .resume = true};
  gc::train(adapted(problem), problem.data(), options);
  const gc::Batch saved = gc::load_checkpoint(folder / "run");
  CHECK(saved.contains("first.weight.lora_a"));
  CHECK_FALSE(saved.contains("first.weight"));

  options.epochs = 2;
  const gc::Program other = adapted(problem);
  other.state("last.weight").write<float>()[7] += 1;
  check_error([&] { gc::train(other, problem.data(), options); },
              {"cannot resume", "another model", "last.weight"});
  gc::Program thawed = adapted(problem);
  thawed.freeze("first.bias", false);
  check_error([&] { gc::train(thawed, problem.data(), options); }, {"first.bias was frozen"});

  const gc::Program resumed = adapted(problem);
  gc::train(resumed, problem.data(), options);
  CHECK(state_distance(resumed, straight) == 0);
}

TEST_CASE("a frozen weight that the host changes during the run is kept") {
  const TemporaryFolder folder;
  const Problem problem(40);
  const gc::Program program = adapted(problem);
  const auto change = [&](const gc::Progress& /*progress*/) {
    program.state("first.bias").write<float>()[0] = 9;
    return true;
  };
  gc::train(program, problem.data(), {.checkpoint = folder / "run", .callbacks = {change}});
  const gc::Program resumed = adapted(problem);
  gc::train(resumed, problem.data(), {.checkpoint = folder / "run", .resume = true});
  CHECK(resumed.state("first.bias").read<float>()[0] == 9);
}

TEST_CASE("a checkpoint refuses other data, other validation data and another optimiser") {
  const TemporaryFolder folder;
  const Problem problem(40);
  gc::TrainOptions options{
      .validation = problem.data(), .checkpoint = folder / "run", .resume = true};
  gc::train(problem.objective(), problem.data(), options);
  const Problem other(40);
  gc::Tensor(other.tensors.at("x")).write<float>()[123] += 1;
  check_error([&] { gc::train(problem.objective(), other.data(), options); }, {"other data"});
  options.optimiser = gc::SGD{};
  check_error([&] { gc::train(problem.objective(), problem.data(), options); },
              {"another model or optimiser"});
  options.validation = other.data();
  check_error([&] { gc::train(problem.objective(), problem.data(), options); },
              {"other validation data"});
}

TEST_CASE("16-bit weights resume to the same bits") {
  const TemporaryFolder folder;
  const Problem problem(40);
  gc::save(problem.objective(), folder / "model.onnx");
  const auto halved = [&] {
    return gc::onnx::import_model(gc::onnx::read_model(folder / "model.onnx"), {.floats = gc::f16})
        .program;
  };
  for (const gc::Optimiser& optimiser :
       {gc::Optimiser(gc::Adam{}), gc::Optimiser(gc::LBFGS{.iterations = 2})}) {
    const gc::Program straight = halved();
    gc::train(straight, problem.data(), {.optimiser = optimiser, .epochs = 4});
    gc::TrainOptions options{
        .optimiser = optimiser, .epochs = 2, .checkpoint = folder / "run", .resume = true};
    gc::train(halved(), problem.data(), options);
    options.epochs = 4;
    const gc::Program resumed = halved();
    gc::train(resumed, problem.data(), options);
    CHECK(state_distance(resumed, straight) == 0);
    CHECK(state_distance(resumed, halved()) > 0);
    std::filesystem::remove(options.checkpoint);
  }
}

TEST_CASE("a checkpoint is written by the clock or by steps, and at the end, but not by epochs") {
  const Problem problem(8);
  const auto saved_steps = [&](double seconds, std::optional<std::int64_t> every) {
    const TemporaryFolder folder;
    gc::Ints steps;
    const auto look = [&](const gc::Progress& /*progress*/) {
      if (!std::filesystem::exists(folder / "run")) return true;
      steps.push_back(std::llround(gc::load_checkpoint(folder / "run").at("training.step").item()));
      return std::filesystem::remove(folder / "run");
    };
    gc::train(problem.objective(), problem.data(),
              {.epochs = 9,
               .checkpoint = folder / "run",
               .checkpoint_every = every,
               .callbacks = {look},
               .checkpoint_seconds = seconds});
    return steps;
  };
  CHECK(saved_steps(3600, {}) == gc::Ints{9});
  CHECK(saved_steps(3600, 4) == gc::Ints{4, 8, 9});
  CHECK(saved_steps(0, {}).size() > 1);
}

TEST_CASE("a finished run ends with its best weights, though its checkpoint cannot be written") {
  const TemporaryFolder folder;
  const Problem problem(40);
  gc::TrainOptions options{.step = {.average = 0.5}, .epochs = 2};
  const gc::Program expected = problem.objective();
  gc::train(expected, problem.data(), options);

  options.checkpoint = folder / "gone/run";
  check_error([&] { gc::train(problem.objective(), problem.data(), options); },
              {"folder is missing"});
  std::filesystem::create_directory(folder / "gone");
  options.callbacks = {[&](const gc::Progress& progress) {
    if (progress.event == Event::step) std::filesystem::remove(folder / "gone");
    return true;
  }};
  const gc::Program program = problem.objective();
  const gc::History history = gc::train(program, problem.data(), options);
  CHECK(history.end == gc::History::End::finished);
  CHECK(contains(history.checkpoint_error, "gone/run"));
  CHECK(state_distance(program, expected) == 0);
}
