// The passes that regroup sums and move work: shrink, merge_products, hoist_from_loops,
// update_early.
#include "support/fast_paths.hpp"

namespace {

using gc::Value;

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

Value turn(const Value& item, const Value& state, const Values& x) {
  return gc::tanh(gc::linear(gc::concat({gc::stop_gradient(item), state}, 1), x[1], x[2]));
}

Value first_state(const Values& x) { return gc::broadcast(gc::zeros_like(x[2]), {30, 11}); }

Tensors recurrence() {
  gc::Random random(0);
  return {random.normal({20, 30, 5}), random.normal({11, 16}, 0.2), random.normal({11})};
}

}  // namespace

TEST_CASE("an unrolled loop's weight gets its gradient from a few deep products") {
  const Body body = [](const Values& x) {
    Value state = first_state(x);
    for (std::int64_t t = 0; t < 20; ++t) state = turn(x[0][{t}], state, x);
    return state;
  };
  CHECK(occurrences(plan_of(recurrence(), body), "f32[11,16]") <= 2);
  CHECK(occurrences(plan_of(recurrence(), body, without("merge_products")), "f32[11,16]") >= 20);
  check_path("merge_products", recurrence(), body);
  // The columns of the items' gradient are never computed.
  CHECK(plan_of(recurrence(), body).size() < plan_of(recurrence(), body, without("shrink")).size());
  check_path("shrink", recurrence(), body);
}

TEST_CASE("a gradient's sum is scaled after it is taken") {
  gc::Random random(1);
  const Tensors inputs{random.normal({50, 7}), random.normal({7}), random.normal({7}),
                       random.normal({7})};
  const Body body = [](const Values& x) { return gc::sin((x[0] - x[1]) * x[2] + x[3]); };
  // The shift's gradient and the offset's are then one sum.
  CHECK(occurrences(plan_of(inputs, body), "= sum(") == 2);
  CHECK(occurrences(plan_of(inputs, body, without("shrink")), "= sum(") == 3);
  check_path("shrink", inputs, body);
}

TEST_CASE("a scan is relieved of its invariants and of its weight's gradient") {
  for (const bool reverse : {false, true}) {
    const Body body = [&](const Values& x) {
      const auto step = [&](const Values& carry, const Values& items) {
        const Value next = turn(items[0], carry[0], {x[0], x[1], gc::cos(x[2])});
        return gc::Scanned{{next}, {next}};
      };
      return gc::scan({first_state(x)}, {x[0]}, step, {.reverse = reverse}).outputs[0];
    };
    const std::string plan = plan_of(recurrence(), body);
    const std::string plain = plan_of(recurrence(), body, without("hoist_from_loops"));
    for (const char* op : {"cos(", "matmul"}) {
      CHECK_MESSAGE(contains(plan, op), op);
      CHECK_FALSE(contains(plain, op));
    }
    check_path("hoist_from_loops", recurrence(), body);
  }
}

TEST_CASE("each weight is updated as soon as its gradient is there, with the same bits") {
  namespace nn = gc::nn;
  const Tensors batch{gc::Random(2).integers({40}, 0, 50), gc::Random(3).integers({40}, 0, 10)};
  nn::Sequential net(nn::Embedding(50, 200), nn::Linear(200, 200), nn::ReLU(), nn::Linear(200, 200),
                     nn::Linear(200, 10));
  const gc::Program model =
      gc::trace([&](const Values& x) { return gc::cross_entropy(net(x[0]), x[1]); }, batch);
  for (const gc::Optimiser& optimiser :
       {gc::Optimiser(gc::Adam{}), gc::Optimiser(gc::SGD{.momentum = 0.9})}) {
    const auto trained = [&](const gc::Options& options) {
      gc::Program step = gc::training_step(model, optimiser);
      for (const Value& weight : step.parameters())
        step.set_state(weight.name(), step.state(weight.name()).clone());
      gc::Function function(step, options);
      for (int i = 0; i < 3; ++i) function.run(batch);
      return function;
    };
    const gc::Function early = trained({});
    const gc::Function late = trained(without("update_early"));
    // Bands take memory by the size of the machine's cache, which would hide the saving.
    CHECK(trained(without("bands")).plan(gc::CallKind::run, batch).arena_bytes() <
          trained(without("update_early", without("bands")))
              .plan(gc::CallKind::run, batch)
              .arena_bytes());
    const std::string plan = to_string(early.plan(gc::CallKind::run, batch));
    CHECK(plan.find("f32[200,200] in place") < plan.find("index_add("));

    const gc::Tensor bad = batch[1].clone();
    gc::Tensor(bad).write<std::int64_t>()[39] = 10;
    check_error([&] { early.run({batch[0], bad}); }, {"10"});
    for (const Value& weight : model.parameters())
      CHECK(same_bits(early.state(weight.name()), late.state(weight.name())));
  }
}

TEST_CASE("a recomputed GELU shares a pass with its derivative, with the same bits") {
  gc::Random random(2);
  for (const std::int64_t hidden : {5, 77, 128}) {
    const Tensors inputs{random.normal({3, 40, 24}), random.normal({hidden, 24}, 0.3),
                         random.normal({9, hidden}, 0.3)};
    const Body body = [](const Values& x) {
      return gc::linear(gc::gelu(gc::linear(x[0], x[1])), x[2]);
    };
    CHECK(contains(plan_of(inputs, body), "matmul+gelu+gelu_slope+mul"));
    check_path("fuse", inputs, body);
    const gc::Results fused = gradients_of(inputs, body);
    const gc::Results apart = gradients_of(inputs, body, without("fuse"));
    for (std::size_t i = 0; i < inputs.size(); ++i) CHECK(same_bits(fused[i], apart[i]));
  }
}
