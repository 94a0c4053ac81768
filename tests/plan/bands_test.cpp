// Steps that run band by band.
#include "support/fast_paths.hpp"

TEST_CASE("rows go through a run of steps together, and what lies between them is never whole") {
  gc::Random random(0);
  const Tensors inputs{random.normal({1001, 40}), random.normal({300, 40}, 0.1),
                       random.normal({300})};
  const Body body = [](const Values& x) {
    const gc::Value hidden = gc::gelu(gc::layer_norm(gc::linear(x[0], x[1], x[2])));
    return gc::softmax(gc::concat({gc::matmul(hidden, x[1]), x[0]}, 1)) * 20;
  };
  CHECK(contains(plan_of(inputs, body), "in its band"));
  CHECK_FALSE(contains(plan_of(inputs, body, without("bands")), "band"));
  check_path("bands", inputs, body);

  const auto arena = [&](const gc::Options& options) {
    return gc::Function(program_of(inputs, body), options)
        .plan(gc::CallKind::eval, {gc::zeros({1001, 40}), inputs[1], inputs[2]})
        .arena_bytes();
  };
  CHECK(arena({.threads = 1}) < arena(without("bands", {.threads = 1})));
}

TEST_CASE("images go through convolutions, norms and pools band by band") {
  gc::Random random(1);
  const Tensors inputs{random.normal({10, 3, 21, 18}), random.normal({20, 3, 3, 3}, 0.2),
                       random.normal({20, 1, 3, 3}, 0.2), random.normal({20})};
  const Body body = [](const Values& x) {
    gc::Value y = gc::conv(x[0], x[1], {}, {.padding = {1}});
    y = gc::tanh(gc::batch_norm(y, x[3], x[3], {}, {}));
    y = gc::conv(y, x[2], {}, {.stride = {2}, .groups = 20});
    return gc::max_pool(y, {3}, {.stride = {2}, .padding = {1}});
  };
  CHECK(contains(plan_of(inputs, body, {.threads = 2}), "bands"));
  check_path("bands", inputs, body);
}

TEST_CASE("a step that reads other rows than its own ends a run") {
  gc::Random random(2);
  const Tensors inputs{random.normal({256, 256}), random.integers({256}, 0, 256)};
  for (const Body& across : std::vector<Body>{
           [](const Values& x) { return gc::transpose(x[0]); },
           [](const Values& x) { return gc::slice(x[0], 0, -1, -257, -1); },
           [](const Values& x) { return x[0][{200}]; },
           [](const Values& x) { return gc::mean(x[0], {0}); },
           [](const Values& x) { return gc::gather(x[0], x[1]); },
           [](const Values& x) { return gc::matmul(x[0], x[0]) / 16; },
           [](const Values& x) {
             return gc::concat({gc::slice(x[0], 0, 1, 256), gc::slice(x[0], 0, 0, 1)}, 0);
           }}) {
    check_path("bands", inputs, [&](const Values& x) {
      const gc::Value y = gc::layer_norm(x[0]);
      return gc::layer_norm(y + across({y, x[1]}));
    });
  }
}

TEST_CASE("an error in a band names its op, and the Function goes on") {
  gc::Tensor labels = gc::zeros({512}, gc::i64);
  const Tensors inputs{gc::Random(3).normal({512, 100}), labels};
  const Body body = [](const Values& x) { return gc::cross_entropy(gc::layer_norm(x[0]), x[1]); };
  for (const gc::Options& options :
       {gc::Options{.threads = 2}, without("spinning", {.threads = 2})}) {
    REQUIRE(contains(plan_of(inputs, body, options), "bands"));
    const gc::Function function(program_of(inputs, body), options);
    labels.write<std::int64_t>()[100] = 700;
    labels.write<std::int64_t>()[500] = 900;
    check_error([&] { function.run(inputs); }, {"cross_entropy at bands_test.cpp", "700"});
    labels.copy_from(gc::zeros({512}, gc::i64));
    CHECK(same_bits(function.run(inputs)[0], evaluate(inputs, body, {.threads = 1})));
  }
}
