#include <algorithm>

#include "formats/json.hpp"
#include "support/support.hpp"

TEST_CASE("a profile has each step's time and work, in both halves and in loops") {
  const Tensors inputs{gc::Random(0).normal({5, 200, 30}), gc::Random(1).normal({30, 30})};
  const gc::Function function(program_of(inputs, [](const Values& x) {
    const auto turn = [&](const Values& carry, const Values& items) {
      return gc::Scanned{{gc::cumsum(carry[0] + items[0], 0)}, {}};
    };
    return gc::matmul(gc::scan({x[0][{0}]}, {x[0]}, turn).carry[0], x[1]);
  }));
  const gc::Profile profile = gc::profile([&] { function.forward(inputs).tape.backward(); }, 0);

  const auto product = std::ranges::find(profile.steps, "matmul", &gc::StepProfile::op);
  REQUIRE(product != profile.steps.end());
  CHECK(product->type == "f32[200,30]");
  CHECK(product->flops == 2 * 200 * 30 * 30);
  CHECK(product->bytes == 4 * (2 * 200 * 30 + 30 * 30));
  CHECK_FALSE(product->is_backward);
  CHECK(profile.steps.back().is_backward);
  CHECK(std::ranges::find(profile.steps, "cumsum", &gc::StepProfile::op)->runs == 5);
  double total = 0;
  for (const gc::StepProfile& step : profile.steps) total += step.seconds;
  CHECK((total > 0 && total <= profile.seconds));
  CHECK((profile.peak_flops_per_second > 0 && profile.peak_bytes_per_second > 0));
  CHECK(contains(to_string(profile), "cumsum, 5 times"));

  const gc::formats::Json trace = gc::formats::parse_json(chrome_trace(profile));
  CHECK(trace.at("traceEvents").size() == profile.events.size());
  CHECK(trace.at("traceEvents").back().at("cat") == "backward");
}

TEST_CASE("a profile that throws leaves later calls unprofiled") {
  const Tensors inputs{floats({1, 2})};
  const gc::Function function(program_of(inputs, [](const Values& x) { return -x[0]; }));
  int calls = 0;
  check_error([&] { gc::profile([&] { ++calls > 2 ? function.run({}) : function.run(inputs); }); },
              {"x0"});
  CHECK(Numbers(function.run(inputs)[0]) == Numbers{-1, -2});
}
