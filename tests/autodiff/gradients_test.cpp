// The edge cases of gradient rules, and derivatives of higher order.
#include <cmath>

#include "support/support.hpp"

namespace {

void check_gradient(const Tensors& inputs, const Body& body, const Numbers& expected,
                    std::size_t slot = 0) {
  for (const gc::Options& options : all_devices())
    CHECK(Numbers(gradients_of(inputs, body, options)[slot]) == expected);
}

/// f(x) = [x0^2 x1, x1^3, x0].
gc::Value polynomial(const gc::Value& x) {
  const gc::Value a = gc::slice(x, 0, 0, 1);
  const gc::Value b = gc::slice(x, 0, 1, 2);
  return gc::concat({a * a * b, b * b * b, a}, 0);
}

}  // namespace

TEST_CASE("ties share the gradient, except in max-pool, which credits the first winner") {
  check_gradient({floats({3})}, [](const Values& v) { return gc::maximum(v[0], v[0]); }, {1});
  check_gradient({floats({2, 2, 1})}, [](const Values& v) { return gc::max(v[0]); }, {0.5, 0.5, 0});
  check_gradient({floats({2, 2, 1, 5, 0, 5}, {1, 1, 6})},
                 [](const Values& v) { return gc::max_pool(v[0], {3}); }, {1, 0, 0, 1, 0, 0});
  for (const gc::Options& options : all_devices()) {
    const gc::Tensor shares = gradients_of(
        {gc::ones({70000}, gc::f16)}, [](const Values& v) { return gc::max(v[0]); }, options)[0];
    CHECK(same_bits(shares, gc::full({70000}, 1.0 / 70000, gc::f16)));
    CHECK(shares.to_vector()[0] == doctest::Approx(1.43e-5).epsilon(0.003).scale(0));
  }
}

TEST_CASE("powers at zero and below") {
  check_gradient({floats({0, -2})}, [](const Values& v) { return gc::pow(v[0], 2); }, {0, -4});
  const Body power = [](const Values& v) { return gc::pow(v[0], v[1]); };
  check_gradient({floats({0, -2, 0}), floats({2, 2, 0})}, power, {0, -4, 0});
  check_gradient({floats({0}), floats({1})}, power, {0}, 1);
  check_gradient({floats({0})}, [](const Values& v) { return gc::pow(v[0], 0); }, {0});
}

TEST_CASE("gather sums repeated and negative indices, and refuses one out of range") {
  const Body pick = [](const Values& v) { return gc::sum(gc::gather(v[0], v[1])); };
  check_gradient({floats({5, 6, 7}), ints({0, 0, -1})}, pick, {2, 0, 1});
  for (const gc::Options& options : all_devices()) {
    for (const std::int64_t index : {3, -4}) {
      check_error([&] { evaluate({floats({5, 6, 7}), ints({index})}, pick, options); },
                  {"gather at gradients_test.cpp", "index " + std::to_string(index), "f32[3]"});
    }
  }
}

TEST_CASE("an empty batch gives a zero loss and zero gradients of full shape") {
  const Tensors x{gc::ones({0, 3}), gc::ones({3, 2}), gc::ones({2})};
  const Body layer = [](const Values& v) { return gc::sum(gc::matmul(v[0], v[1]) + v[2]); };
  for (const gc::Options& options : all_devices()) {
    CHECK(evaluate(x, layer, options).item() == 0);
    CHECK(same_bits(gradients_of(x, layer, options)[1], gc::zeros({3, 2})));
    CHECK(same_bits(gradients_of(x, layer, options)[2], gc::zeros({2})));
  }
}

TEST_CASE("fully masked rows and ignored labels give zeros, and huge logits a finite loss") {
  gc::Random random(0);
  for (const gc::Options& options : all_devices()) {
    for (const gc::Tensor& mask : {gc::zeros({1, 3}, gc::boolean), gc::full({1, 3}, -INFINITY)}) {
      const Tensors x{random.normal({1, 2}), random.normal({3, 2}), random.normal({3, 2}), mask};
      const Body masked = [](const Values& v) {
        return gc::attention(v[0], v[1], v[2], {.mask = v[3]});
      };
      CHECK(Numbers(evaluate(x, masked, options)) == Numbers{0, 0});
      for (std::size_t i = 0; i < 3; ++i)
        CHECK(Numbers(gradients_of(x, masked, options)[i]) == Numbers(gc::zeros(x[i].sizes())));
    }
    const Body loss = [](const Values& v) { return gc::cross_entropy(v[0], v[1]); };
    const Tensors ignored{random.normal({2, 2}), ints({-100, -100})};
    CHECK(evaluate(ignored, loss, options).item() == 0);
    CHECK(Numbers(gradients_of(ignored, loss, options)[0]) == Numbers{0, 0, 0, 0});
    const Tensors huge{floats({1e4, -1e4}, {1, 2}), ints({1})};
    CHECK(evaluate(huge, loss, options).item() == 2e4);
    CHECK(Numbers(gradients_of(huge, loss, options)[0]) == Numbers{1, -1});
  }
}

TEST_CASE("the branch of a where that is not taken still gives NaN, as in PyTorch") {
  check_gradient({floats({0})},
                 [](const Values& v) { return gc::where(v[0] > 0, gc::log(v[0]), 2 * v[0]); },
                 {NAN});
}

TEST_CASE("no rule divides by an operand that may be zero") {
  const Body product = [](const Values& v) { return gc::prod(v[0]); };
  check_gradient({floats({3, 0, 5})}, product, {0, 15, 0});
  check_gradient({floats({0, 0, 5})}, product, {0, 0, 0});
  check_gradient({floats({0})}, product, {1});
  check_gradient({floats({0, 0, 5})},
                 [](const Values& v) { return gc::gradient(gc::prod(v[0]), v[0]); }, {5, 5, 0});
  const Body scattered = [](const Values& v) {
    return gc::scatter(v[0], v[1], v[2], 0, gc::Combine::multiply);
  };
  const Tensors x{floats({3, 0, 0}), ints({0, 0, 1, 1}), floats({0, 5, 0, 5})};
  check_gradient(x, scattered, {0, 0, 1});
  check_gradient(x, scattered, {15, 0, 0, 0}, 2);
  check_gradient({floats({0, 0})}, [](const Values& v) { return gc::norm(v[0]); }, {0, 0});
  check_gradient({floats({0, 0, 0, 4}, {2, 2})},
                 [](const Values& v) { return 2 * gc::norm(v[0], {1}); }, {0, 0, 0, 2});
}

TEST_CASE("round, floor and sign have a zero gradient and never block differentiation") {
  check_gradient({floats({1.3})}, [](const Values& v) { return gc::round(v[0]) + v[0]; }, {1});
  check_gradient({floats({1.3})}, [](const Values& v) { return gc::floor(v[0]) * gc::sign(v[0]); },
                 {0});
  gc::Program program;
  program.output("y", gc::round(program.parameter("w", floats({1.3})) * 2));
  CHECK(Numbers(gc::Function(program).forward().tape.backward()["w"]) == Numbers{0});
}

TEST_CASE("derivatives of any order are ordinary ops") {
  const auto derivative = [](int order) {
    return evaluate({floats({1})}, [=](const Values& v) {
      gc::Value y = gc::pow(v[0], 5);
      for (int i = 0; i < order; ++i) y = gc::gradient(y, v[0]);
      return y;
    });
  };
  CHECK(derivative(2).item() == 20);
  CHECK(derivative(5).item() == 120);
  CHECK(derivative(6).item() == 0);
  check_gradient({floats({1})},
                 [](const Values& v) { return gc::gradient(gc::pow(v[0], 5), v[0]); }, {20});
}

TEST_CASE("vjp, jvp, the Jacobian and the Hessian-vector product") {
  const gc::Tensor x = floats({2, 3});
  const gc::Tensor matrix =
      evaluate({x}, [](const Values& v) { return gc::jacobian(polynomial(v[0]), v[0]); });
  CHECK(same_bits(matrix, floats({12, 4, 0, 27, 1, 0}, {3, 2})));
  CHECK(Numbers(evaluate({x, floats({1, 10, 100})}, [](const Values& v) {
          return gc::vjp({polynomial(v[0])}, {v[0]}, {v[1]})[0];
        })) == Numbers{112, 274});
  CHECK(Numbers(evaluate({x, floats({1, 10})}, [](const Values& v) {
          return gc::jvp({polynomial(v[0])}, {v[0]}, {v[1]})[0];
        })) == Numbers{52, 270, 1});
  CHECK(Numbers(evaluate({x, floats({1, 10})}, [](const Values& v) {
          return gc::hvp(polynomial(v[0]), {v[0]}, {v[1]})[0];
        })) == Numbers{46, 184});
  check_error(
      [&] {
        evaluate({x},
                 [](const Values& v) { return gc::vjp({polynomial(v[0])}, {v[0]}, {v[0]})[0]; });
      },
      {"vjp", "x0 f32[2]", "f32[3]"});
  check_error(
      [&] {
        evaluate({ints({1})}, [](const Values& v) { return gc::gradient(v[0] * 0.5, v[0]); });
      },
      {"needs floats", "x0 i64[1]"});
}

TEST_CASE("a derivative inside a program follows the mode of the call") {
  const gc::Function f(program_of({floats({0})}, [](const Values& v) {
    return gc::gradient(gc::by_mode(gc::sqrt(v[0]), 7 * v[0]), v[0]);
  }));
  CHECK(f.run({floats({4})})[0].item() == 0.25);
  CHECK(f.eval({floats({0})})[0].item() == 7);
}

TEST_CASE("the jvp of a scalar") {
  const Body slope = [](const Values& v) {
    return gc::jvp({gc::sum(polynomial(v[0]))}, {v[0]}, {v[1]})[0];
  };
  CHECK(evaluate({floats({2, 3}), floats({1, 10})}, slope).item() == 323);
}

TEST_CASE("an empty batch leaves batch norm's statistics alone, and gives zero gradients") {
  gc::Program program;
  const Values v{program.input("x", gc::f32, {"batch", 1}), program.parameter("scale", floats({2})),
                 program.parameter("bias", floats({5})), program.buffer("mean", floats({3})),
                 program.buffer("variance", floats({4}))};
  program.output("y", gc::batch_norm(v[0], v[1], v[2], v[3], v[4]));
  CHECK(gc::Function(program).forward({gc::ones({0, 1})}).tape.backward()["scale"].item() == 0);
  CHECK(program.state("mean").item() == 3);
  CHECK(program.state("variance").item() == 4);
}

TEST_CASE("a square that is masked out gets a gradient of zero, however large its operand") {
  const gc::Results found = gradients_of({gc::full({1}, 3e38F)}, [](const Values& x) {
    return gc::where(x[0] < 100, x[0] * x[0], 0);
  });
  CHECK(found[0].item() == 0);
}
