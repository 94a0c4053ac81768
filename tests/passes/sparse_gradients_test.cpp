// Keeping a max-pool's gradient at the pooled size.
#include <sstream>

#include "support/fast_paths.hpp"

namespace {

using gc::Value;

/// Images, and the weights of a convolution to 11 channels. The sums of their products are exact,
/// so every back end finds the same winners.
Tensors images(const gc::Sizes& places) {
  gc::Random random(1);
  gc::Sizes image{3, 2};
  gc::Sizes weights{11, 2};
  for (const std::int64_t size : places) {
    image.push_back(size);
    weights.push_back(2);
  }
  return {random.integers(image, -40, 41).to(gc::f32), random.integers(weights, -9, 10).to(gc::f32),
          random.normal({11}), random.normal({11})};
}

Value normalised(const Values& x) {
  return gc::batch_norm(gc::conv(x[0], x[1]), x[2], x[3], {}, {});
}

/// Whether a step of the plan masks values of this type.
bool masks(const std::string& plan, const std::string& type) {
  std::istringstream lines(plan);
  for (std::string line; std::getline(lines, line);) {
    if (contains(line, type) && contains(line, "where")) return true;
  }
  return false;
}

}  // namespace

TEST_CASE("a ReLU and a batch norm before a pool are differentiated at the winners alone") {
  const Tensors inputs = images({13, 11});
  const Body body = [](const Values& x) { return gc::max_pool(gc::relu(normalised(x)), {2}); };
  CHECK_FALSE(masks(plan_of(inputs, body), "f32[3,12,10,11]"));
  CHECK(masks(plan_of(inputs, body), "f32[3,6,5,11]"));
  CHECK(masks(plan_of(inputs, body, without("sparse_gradients")), "f32[3,12,10,11]"));
  check_path("sparse_gradients", inputs, body);
}

TEST_CASE("so they are for windows that overlap or hang over, in any number of dims") {
  for (const gc::Sizes& places : {gc::Sizes{41}, {14, 12}, {7, 6, 8}}) {
    check_path("sparse_gradients", images(places), [](const Values& x) {
      return gc::max_pool(gc::relu(normalised(x)), {3}, {.stride = {2}, .padding = {1}});
    });
    check_path("sparse_gradients", images(places), [](const Values& x) {
      return gc::max_pool(gc::relu(gc::conv(x[0], x[1], x[3])), {4}, {.ceil_mode = true});
    });
  }
}

TEST_CASE("other ops, and other readers of the image, get the dense gradient") {
  const Tensors inputs = images({9, 9});
  const std::vector<std::function<Value(const Value&)>> activations{
      [](const Value& y) { return gc::where(y > 0, y, 0.125 * y); },
      [](const Value& y) { return -y / 3; },
      [](const Value& y) { return y * y; },
      [](const Value& y) { return gc::maximum(y, 7.5); },
      [](const Value& y) { return y * (1 + gc::cast(gc::arange_like(y, 3), gc::f32)); },
      [](const Value& y) { return y - gc::max(y, {1}, true); }};
  for (const auto& activation : activations) {
    check_path("sparse_gradients", inputs, [&](const Values& x) {
      const Value y = activation(gc::conv(x[0], x[1]));
      return gc::max_pool(y, {2}) + gc::avg_pool(y, {2});
    });
    check_path("sparse_gradients", inputs, [&](const Values& x) {
      return gc::max_pool(activation(gc::conv(x[0], x[1])), {2});
    });
  }
}

TEST_CASE("second derivatives pass through the pooled form") {
  check_path(
      "sparse_gradients", images({9, 7}),
      [](const Values& x) {
        const Value pooled = gc::max_pool(gc::relu(normalised(x)), {2});
        return gc::gradient(pooled * pooled, x[2]);
      },
      2e-5);
}
