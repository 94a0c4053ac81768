#include <algorithm>
#include <cmath>
#include <sstream>
#include <thread>

#include "support/training.hpp"

namespace {

using Event = gc::Progress::Event;

gc::TrainingCallback stop_at(std::int64_t step) {
  return [=](const gc::Progress& progress) { return progress.step < step; };
}

/// Slow enough to be prefetched. It notes the rows that it is asked for.
struct Recorder : gc::Dataset {
  std::int64_t size() const override { return 10; }
  gc::Batch read(std::span<const std::int64_t> rows, std::int64_t epoch) const override {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (epoch == failing_epoch) throw gc::Error("the sensor is off");
    seen[epoch].insert(seen[epoch].end(), rows.begin(), rows.end());
    return inner->read(rows, epoch);
  }

  gc::Data inner = Problem(10).data();
  std::int64_t failing_epoch = -1;
  mutable std::map<std::int64_t, gc::Ints> seen;
};

}  // namespace

TEST_CASE("it learns, validates, and reports") {
  const Problem problem(500);
  const gc::Program program = problem.objective();
  const gc::DataSplit data = gc::split_data(problem.data(), 0.2);
  std::ostringstream lines;
  std::ostringstream terminal;
  const gc::History history =
      gc::train(program, data.training,
                {.optimiser = gc::Adam{.rate = 0.02},
                 .schedule = {5, gc::CosineDecay{}},
                 .epochs = 8,
                 .validation = data.validation,
                 .callbacks = {gc::progress_bar(lines, false), gc::progress_bar(terminal, true)}});
  const gc::Record& last = history.records.back();
  CHECK(last.step == 8 * 13);
  CHECK(last.validation.at("accuracy") > 0.9);
  CHECK(last.validation.at("loss") ==
        doctest::Approx(gc::evaluate(program, data.validation, 7).at("loss")));
  CHECK(contains(lines.str(), "epoch 8/8: loss "));
  CHECK_FALSE(contains(lines.str(), "\r"));
  CHECK(contains(terminal.str(), "\r"));
  CHECK(to_csv(history).starts_with(
      "step,epoch,rate,loss,accuracy,validation_loss,validation_accuracy\n1,"));
  CHECK(contains(to_svg(history), ">validation</text>"));
}

TEST_CASE("each epoch has every row once, in an order of its own, with or without prefetching") {
  std::vector<std::map<std::int64_t, gc::Ints>> orders;
  for (const bool prefetch : {true, false}) {
    const auto data = std::make_shared<Recorder>();
    gc::train(Problem(10).objective(), data, {.epochs = 3, .batch = 4, .prefetch = prefetch});
    orders.push_back(data->seen);
  }
  CHECK(orders[0][1] == orders[1][1]);
  CHECK(orders[0][1] != orders[0][2]);
  CHECK(std::ranges::is_permutation(orders[0][1], gc::Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));

  const auto failing = std::make_shared<Recorder>();
  failing->failing_epoch = 1;
  check_error([&] { gc::train(Problem(10).objective(), failing, {.epochs = 3, .batch = 4}); },
              {"at step 4", "the sensor is off"});
  CHECK_NOTHROW(gc::train(Problem(10).objective(), failing, {.epochs = 1, .batch = 4}));
}

TEST_CASE("accumulation weighs each batch by its tokens") {
  gc::Program program;
  const gc::Value slopes = program.input("slopes", gc::f32, {"batch", 3});
  const gc::Value mask = program.input("mask", gc::f32, {"batch", 3});
  program.output("loss",
                 gc::sum(program.parameter("w", gc::scalar(0.0F)) * slopes * mask) / gc::sum(mask));
  program.output("weight", gc::sum(mask));
  gc::train(program,
            gc::dataset({{"slopes", floats({4, 9, 9, 0, 0, 0}, {2, 3})},
                         {"mask", floats({1, 0, 0, 1, 1, 1}, {2, 3})}}),
            {.optimiser = gc::SGD{.rate = 1}, .batch = 1, .accumulate = 2});
  CHECK(program.state("w").item() == -1);
}

TEST_CASE("accumulated batches give the step of one large batch, short ones too") {
  const Problem problem(53);
  const auto trained = [&](std::int64_t batch, std::int64_t accumulate) {
    gc::Program program = problem.objective();
    gc::train(program, problem.data(),
              {.optimiser = gc::SGD{.rate = 0.5, .momentum = 0.5},
               .step = {.clip_norm = 0.5, .loss_scaling = gc::LossScaling{8, 2}},
               .epochs = 2,
               .batch = batch,
               .accumulate = accumulate});
    return program;
  };
  CHECK(state_distance(trained(7, 3), trained(21, 1)) < 1e-6);
  CHECK(state_distance(trained(7, 3), problem.objective()) > 0.1);
}

TEST_CASE("resuming gives the same bits, whatever the optimiser is built with") {
  const Problem problem(40, true);
  const std::vector<std::pair<gc::Optimiser, gc::Optimiser>> optimisers{
      {gc::Adam{}, gc::Adam{.rate = 1, .beta1 = 0.1, .beta2 = 0.2}},
      {gc::RMSprop{.momentum = 0.5}, gc::RMSprop{.alpha = 0.1, .momentum = 0.9}},
      {gc::LBFGS{.iterations = 2}, gc::LBFGS{.rate = 0.1, .iterations = 2}}};
  for (const auto& [optimiser, other] : optimisers) {
    for (const std::int64_t pause : {3, 4, 7}) {
      const TemporaryFolder folder;
      gc::TrainOptions options{.optimiser = optimiser,
                               .schedule = {2, gc::CosineDecay{}},
                               .epochs = 3,
                               .batch = 11,
                               .seed = 5,
                               .validation = problem.data(),
                               .keep_best = true,
                               .options = {.seed = 6}};
      if (optimiser.index() == 1) options.step.average = 0.5;
      const gc::Program straight = problem.objective();
      const gc::History whole = gc::train(straight, problem.data(), options);

      options.checkpoint = folder / "run";
      options.callbacks = {stop_at(pause)};
      CHECK(gc::train(problem.objective(), problem.data(), options).end ==
            gc::History::End::interrupted);
      check_error([&] { gc::train(problem.objective(), problem.data(), options); },
                  {"is there already"});
      options.optimiser = other;
      options.schedule = {};
      options.seed = options.options.seed = 0;
      options.callbacks = {};
      options.resume = true;
      const gc::Program resumed = problem.objective();
      CHECK(to_csv(gc::train(resumed, problem.data(), options)) == to_csv(whole));
      CHECK(state_distance(resumed, straight) == 0);
    }
  }
}

TEST_CASE("a checkpoint of another run is refused") {
  const TemporaryFolder folder;
  const Problem problem(20);
  gc::TrainOptions options{.checkpoint = folder / "run", .resume = true};
  gc::train(problem.objective(), problem.data(), options);
  check_error([&] { gc::train(problem.objective(), Problem(21).data(), options); },
              {"cannot resume", "20 rows"});
  check_error([&] { gc::train(Problem(20, false, 9).objective(), problem.data(), options); },
              {"first.bias is f32[16]"});
  options.optimiser = gc::Adagrad{};
  check_error([&] { gc::train(problem.objective(), problem.data(), options); },
              {"another model or optimiser"});
}

TEST_CASE("it stops when patience runs out, and ends with the best epoch's weights") {
  const Problem problem(60);
  gc::Batch wrong = problem.tensors;
  wrong["labels"] = evaluate({wrong["labels"]}, [](const Values& x) { return (x[0] + 1) % 3; });
  const gc::Program program = problem.objective();
  const gc::History history = gc::train(program, problem.data(),
                                        {.optimiser = gc::Adam{.rate = 0.05},
                                         .epochs = 50,
                                         .validation = gc::dataset(wrong),
                                         .patience = 2,
                                         .keep_best = true});
  CHECK(history.end == gc::History::End::stopped_early);
  CHECK(history.best_epoch == 1);
  CHECK(history.records.back().epoch == 3);
  CHECK(gc::evaluate(program, gc::dataset(wrong)).at("loss") ==
        history.records[1].validation.at("loss"));
  check_error([&] { gc::train(program, problem.data(), {.monitor = "acuracy"}); },
              {"acuracy", "accuracy"});
}

TEST_CASE("a loss that is not finite names its op, and changes neither weights nor statistics") {
  Problem problem(12, true);
  gc::Program program = problem.objective();
  const gc::Value loss = program.value("loss");
  const gc::Value guard = program.input("guard", gc::f32, {"batch"});
  program.clear_outputs();
  program.output("total", loss + gc::mean(gc::log(guard)));
  problem.tensors["guard"] = floats({1, 1, 1, 1, 1, 1, 1, 1, 1, -1, 1, 1});
  gc::Program before = problem.objective();
  const auto remember = [&](const gc::Progress& /*progress*/) {
    for (const Values& state : {before.parameters(), before.buffers()}) {
      for (const gc::Value& value : state)
        before.set_state(value.name(), program.state(value.name()).clone());
    }
    return true;
  };
  for (const gc::Optimiser& optimiser : {gc::Optimiser(gc::Adam{}), gc::Optimiser(gc::LBFGS{})}) {
    check_error(
        [&] {
          gc::train(
              program, problem.data(),
              {.optimiser = optimiser, .batch = 4, .shuffle = false, .callbacks = {remember}});
        },
        {"at step 3", "nan", "log at loop_test.cpp"});
    CHECK(state_distance(before, program) == 0);
    CHECK(state_distance(before, problem.objective()) > 0);
  }
}

TEST_CASE("LoRA starts from the same model, trains its factors alone, and merges to the same") {
  const Problem problem(64);
  const gc::Program original = problem.objective();
  const gc::Program adapted = gc::add_lora(original, {.rank = 2, .train = {"*.bias"}});
  const double first = gc::evaluate(original, problem.data()).at("loss");
  CHECK(gc::evaluate(adapted, problem.data()).at("loss") == first);
  Names trained;
  const auto note = [&](const gc::Progress& progress) {
    if (progress.event == Event::start) trained = progress.trained;
    return true;
  };
  gc::train(adapted, problem.data(),
            {.optimiser = gc::Adam{.rate = 0.01}, .epochs = 20, .callbacks = {note}});
  CHECK(trained == Names{"first.bias", "first.weight.lora_a", "first.weight.lora_b",
                         "last.weight.lora_a", "last.weight.lora_b"});
  const double last = gc::evaluate(adapted, problem.data()).at("loss");
  CHECK(last < first / 2);
  CHECK(same_bits(original.state("last.weight"), problem.model.state("last.weight")));
  CHECK(gc::evaluate(gc::merge_lora(original, adapted), problem.data()).at("loss") ==
        doctest::Approx(last).epsilon(1e-5));
}

TEST_CASE("LoRA adapts a convolution, a tied embedding, and a weight in a loop") {
  gc::Random random(1);
  gc::Program program;
  const gc::Value table = program.parameter("table", random.normal({7, 6}));
  const gc::Value window = program.parameter("window", random.normal({4, 4, 1}));
  const gc::Value inner = program.parameter("inner", random.normal({6, 6}));
  const gc::Value x = gc::conv(gc::gather(table, program.input("ids", gc::i64, {2, 4})), window);
  const auto turn = [&](const Values& carry, const Values& items) {
    return gc::Scanned{{gc::tanh(gc::linear(carry[0] + items[0], inner))}, {}};
  };
  program.output("y", gc::linear(gc::scan({x[0]}, {x}, turn).carry[0], table));
  gc::Program adapted = gc::add_lora(program, {.rank = 2, .weights = {"*"}});
  for (const std::string name : {"table", "window", "inner"})
    adapted.set_state(name + ".lora_b",
                      random.normal(adapted.state(name + ".lora_b").sizes(), 0.05));
  const Tensors ids{random.integers({2, 4}, 0, 7)};
  const gc::Tensor y = gc::Function(adapted).eval(ids)[0];
  CHECK(distance(y, gc::Function(gc::merge_lora(program, adapted)).eval(ids)[0]) < 1e-5);
  CHECK(distance(y, gc::Function(program).eval(ids)[0]) > 0.01);
}
