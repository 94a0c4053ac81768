// CUDA graphs. Each test runs the same calls on the CPU.

#include "backend/cuda/on_gpu.hpp"

namespace {

namespace nn = gc::nn;

/// Each call gives the same first weights.
gc::Program network() {
  nn::seed(1);
  nn::Sequential net(nn::Linear(12, 16), nn::BatchNorm(16), nn::Tanh(), nn::Dropout(0.3),
                     nn::Linear(16, 1, {.bias = false}));
  net.parameter("0.bias").freeze();
  return gc::trace([&](const gc::Value& x) { return gc::mean(gc::pow(net(x) - 1, 2)); },
                   gc::Input{"x", gc::f32, {8, 12}});
}

gc::Tensor batch(int number) { return gc::Random(number).normal({8, 12}); }

}  // namespace

TEST_CASE("a step is replayed while its inputs move, and its rate and random numbers change") {
  for (const bool graphs : {true, false}) {
    gc::Function step(gc::training_step(network(), gc::Adam{}),
                      {.device = gpu, .seed = 0, .cuda = {.graphs = graphs}});
    gc::Function expected(gc::training_step(network(), gc::Adam{}), {.device = {}, .seed = 0});
    Tensors kept;
    for (int i = 0; i < 12; ++i) {
      for (gc::Function* f : {&step, &expected}) {
        if (i % 2 == 0) f->set_state("optimiser.rate", gc::scalar(0.01 * (i + 1)));
        if (i == 5) f->state("optimiser.rate").write<double>()[0] = 0.2;
        if (i == 8) f->set_random_calls(2);
      }
      kept.push_back(i % 3 == 0 ? batch(i) : batch(i).to(gpu));
      CHECK(distance(step.run({kept.back()})[0], expected.run({batch(i)})[0]) < 1e-4);
    }
    CHECK(distance(step.state("4.weight"), expected.state("4.weight")) < 1e-4);
    CHECK(step.statistics().captures == (graphs ? 1 : 0));
    CHECK(step.statistics().replays == (graphs ? 11 : 0));
  }
}

TEST_CASE("both halves are replayed while several tapes are alive") {
  const gc::Function f(network(), {.device = gpu, .seed = 0});
  const gc::Function expected(network(), {.device = {}, .seed = 0});
  for (int round = 0; round < 4; ++round) {
    std::vector<std::array<gc::Tape, 2>> tapes(3);
    for (int i = 0; i < 3; ++i)
      tapes[i] = {f.forward({batch(3 * round + i)}).tape,
                  expected.forward({batch(3 * round + i)}).tape};
    for (const int i : {1, 0, 2}) {
      const gc::Tensor seed = gc::scalar(static_cast<float>(i + 1));
      const gc::Tensor wanted = tapes[i][1].backward({seed})["0.weight"];
      tapes[i][0].backward(gc::Arguments::ones(), gc::Retain::yes);
      CHECK(distance(tapes[i][0].backward({seed})["0.weight"], wanted) < 1e-5);
    }
  }
  // Each of three scopes warms each half up once.
  CHECK(f.statistics().replays == 3 * (3 + 7));
}

TEST_CASE("results that are kept stay as they are, and captures are rationed") {
  gc::Function f(network(), {.device = gpu});
  gc::Function expected(network(), {.device = {}});
  std::vector<std::array<gc::Tensor, 2>> kept;
  for (int i = 0; i < 30; ++i) {
    if (i % 7 == 6) {
      for (gc::Function* each : {&f, &expected})
        each->set_state("4.weight", gc::Random(i).normal({1, 16}));
    }
    kept.push_back({f.eval({batch(i)})[0], expected.eval({batch(i)})[0]});
  }
  for (const auto& [found, wanted] : kept) CHECK(distance(found, wanted) < 1e-5);
  CHECK(f.statistics().captures <= 8);
}

TEST_CASE("a scan is captured, and a loop that depends on data is not") {
  const Tensors x{floats({2, 3, 4})};
  const gc::Function scanned(program_of(x,
                                        [](const Values& in) {
                                          return gc::scan(
                                                     {in[0][0]}, in,
                                                     [](const Values& carry, const Values& items) {
                                                       return gc::Scanned{{carry[0] * items[0]}};
                                                     })
                                              .carry[0];
                                        }),
                             {.device = gpu});
  const gc::Function looped(
      program_of(x,
                 [](const Values& in) {
                   return gc::while_loop(
                       in, [](const Values& carry) { return carry[0][0] < 10; },
                       [](const Values& carry) { return Values{carry[0] * 2}; })[0];
                 }),
      {.device = gpu});
  for (const float first : {1.0F, 2.0F, 3.0F, 11.0F}) {
    CHECK(scanned.run({floats({first, 3, 4})})[0].item() == first * first * 12);
    CHECK(Numbers(looped.run({floats({first, 0, 0})})[0]).values[0] ==
          (first < 3 ? 16 : (first < 4 ? 12 : 11)));
  }
  CHECK(scanned.statistics().replays == 3);
  CHECK(looped.statistics().captures == 0);
  check_error([&] { looped.capture(gc::CallKind::run, x); }, {"while_loop"});
}

TEST_CASE("warming up and capturing by hand run nothing, and a replay reads its tensors anew") {
  const gc::Function step(gc::training_step(network(), gc::Adam{}),
                          {.device = gpu, .seed = 0, .cuda = {.graphs = false}});
  const gc::Function expected(gc::training_step(network(), gc::Adam{}), {.device = {}, .seed = 0});
  gc::Tensor x = batch(0).to(gpu);
  step.warm_up(gc::CallKind::run, {x});
  CHECK(step.statistics().scopes_idle == 1);
  {
    gc::Captured captured = step.capture(gc::CallKind::run, {x});
    CHECK(step.state("optimiser.step").item() == 0);
    gc::Tensor loss;
    for (int i = 1; i <= 3; ++i) {
      x.copy_from(batch(i));
      const gc::Tensor next = captured.replay()[0];
      CHECK((i == 1 || next.is_same(loss)));
      CHECK(distance(loss = next, expected.run({batch(i)})[0]) < 1e-5);
    }
  }
  CHECK(step.statistics().captures == 1);
  check_error([&] { step.capture(gc::CallKind::forward, {x}); }, {"append_backward"});
  check_error([&] { expected.capture(gc::CallKind::run, {x}); }, {"not one on cpu"});
}
