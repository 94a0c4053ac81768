// Times attention and its gradient as a share of the processor's peak. Only the useful products are
// counted: neither the masked half, nor the scores that the gradient computes again.
#include <fmt/core.h>

#include <array>
#include <iostream>

#include "gradcut/gradcut.hpp"

namespace {

namespace gc = gradcut;
using Index = std::int64_t;

struct Case {
  Index tokens;
  Index width;
  bool is_causal;
};

void measure(const Case& given) {
  constexpr Index heads = 4;
  const Index batch = std::max<Index>(1024 / given.tokens, 1);
  gc::Random random(1);
  std::vector<gc::Tensor> inputs(4);
  for (gc::Tensor& input : inputs) input = random.normal({batch, given.tokens, heads, given.width});
  const gc::Function function(gc::trace(
      [&](const gc::Values& x) {
        const auto swapped = [](const gc::Value& value) { return gc::transpose(value, 1, 2); };
        const gc::Value y = swapped(gc::attention(swapped(x[0]), swapped(x[1]), swapped(x[2]),
                                                  {.causal = given.is_causal}));
        gc::Values results = gc::gradients(y * x[3], {x[0], x[1], x[2]});
        results.push_back(y);
        return results;
      },
      inputs));
  const gc::Profile profile = gc::profile([&] { function.run(inputs); }, 0.4);
  std::array<double, 2> seconds{};
  for (const gc::StepProfile& step : profile.steps) {
    if (step.op.starts_with("attention")) seconds[step.op == "attention" ? 0 : 1] += step.seconds;
  }
  if (seconds[0] == 0 || seconds[1] == 0) throw gc::Error("attention was not fused");
  const Index pairs =
      given.is_causal ? given.tokens * (given.tokens + 1) / 2 : given.tokens * given.tokens;
  const double product = 100 * static_cast<double>(2 * batch * heads * pairs * given.width) /
                         profile.peak_flops_per_second;
  fmt::print("| {} | {} | {} | {:.0f}% | {:.0f}% | {:.0f}% |\n", given.tokens, given.width,
             given.is_causal ? "causal" : "none", 2 * product / seconds[0],
             4 * product / seconds[1], 6 * product / (seconds[0] + seconds[1]));
}

}  // namespace

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    std::cerr << "Usage: scripts/compare --attention\n";
    return 2;
  }
  try {
    fmt::print(
        "| Tokens | Head width | Mask | Forward | Backward | Both |\n|---|---|---|---|---|---|\n");
    measure({64, 32, true});
    for (const Index tokens : {64, 128, 256, 512, 1024, 2048}) measure({tokens, 64, true});
    for (const Index tokens : {64, 512}) measure({tokens, 64, false});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
