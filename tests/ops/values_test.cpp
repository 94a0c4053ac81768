// Results worked out on paper, which hold the reference kernels themselves to account.
#include <cmath>
#include <limits>
#include <numbers>

#include "support/support.hpp"

namespace {

void check_on_all(const Tensors& inputs, const Body& body, const Numbers& expected) {
  for (const gc::Options& options : all_devices())
    CHECK(Numbers(evaluate(inputs, body, options)) == expected);
}

void check_near(const Tensors& inputs, const Body& body, const gc::Tensor& expected) {
  for (const gc::Options& options : all_devices()) {
    CHECK(distance(evaluate(inputs, body, options).reshape(expected.sizes()), expected) < 1e-6);
  }
}

gc::Tensor table() { return floats({1, 2, 3, 4, 5, 6}, {2, 3}); }
constexpr float inf = INFINITY;

}  // namespace

TEST_CASE("arithmetic broadcasts, with a scalar on either side") {
  check_on_all({table(), floats({10, 20, 30})}, [](const Values& x) { return x[0] + x[1]; },
               {11, 22, 33, 14, 25, 36});
  check_on_all({table(), floats({2, 4}, {2, 1})}, [](const Values& x) { return x[0] / x[1]; },
               {0.5, 1, 1.5, 1, 1.25, 1.5});
  check_on_all({floats({1, 5})}, [](const Values& x) { return 2 - x[0] * 3; }, {-1, -13});
  check_on_all({floats({2, -3})}, [](const Values& x) { return gc::pow(x[0], 3); }, {8, -27});
  check_on_all({ints({2, -3})}, [](const Values& x) { return gc::pow(x[0], 5); }, {32, -243});
}

TEST_CASE("unary functions") {
  const gc::Tensor x = floats({-2.5, -0.5, 0, 1.5, NAN});
  check_on_all({x}, [](const Values& v) { return gc::round(v[0]); }, {-2, 0, 0, 2, NAN});
  check_on_all({x}, [](const Values& v) { return gc::floor(v[0]); }, {-3, -1, 0, 1, NAN});
  check_on_all({x}, [](const Values& v) { return gc::ceil(v[0]); }, {-2, 0, 0, 2, NAN});
  check_on_all({x}, [](const Values& v) { return gc::sign(v[0]); }, {-1, -1, 0, 1, NAN});
  check_on_all({x}, [](const Values& v) { return gc::relu(v[0]); }, {0, 0, 0, 1.5, NAN});
  check_on_all({x}, [](const Values& v) { return gc::abs(v[0]); }, {2.5, 0.5, 0, 1.5, NAN});
  check_on_all({ints({-4, 0, 9})}, [](const Values& v) { return gc::sign(v[0]) * gc::abs(v[0]); },
               {-4, 0, 9});
  const auto all = [](const Values& v) {
    return gc::stack({gc::exp(v[0]), gc::log(v[0]), gc::sqrt(v[0]), gc::tanh(v[0]),
                      gc::sigmoid(v[0]), gc::sin(v[0]), gc::cos(v[0]), gc::erf(v[0])});
  };
  check_near(
      {floats({0.25})}, all,
      floats({1.2840254, -1.3862944, 0.5, 0.2449187, 0.5621765, 0.2474040, 0.9689124, 0.2763264}));
}

TEST_CASE("comparisons and extremes treat NaN as IEEE and NumPy do") {
  const Tensors x{floats({1, 2, NAN, 0}), floats({2, 2, 1, NAN})};
  check_on_all(x, [](const Values& v) { return v[0] < v[1]; }, {1, 0, 0, 0});
  check_on_all(x, [](const Values& v) { return v[0] >= v[1]; }, {0, 1, 0, 0});
  check_on_all(x, [](const Values& v) { return v[0] != v[1]; }, {1, 0, 1, 1});
  check_on_all(x, [](const Values& v) { return gc::maximum(v[0], v[1]); }, {2, 2, NAN, NAN});
  check_on_all(x, [](const Values& v) { return gc::minimum(v[0], v[1]); }, {1, 2, NAN, NAN});
  check_on_all(x, [](const Values& v) { return gc::max(v[0]); }, {NAN});
  check_on_all(x, [](const Values& v) { return gc::argmax(v[0]); }, {2});
  check_on_all(x, [](const Values& v) { return gc::cast(v[0], gc::boolean); }, {1, 1, 1, 0});
}

TEST_CASE("integer division rounds down, and no integer op kills the process") {
  const Tensors x{ints({7, -7, 7, -7}), ints({2, 2, -2, -2})};
  check_on_all(x, [](const Values& v) { return gc::floor_div(v[0], v[1]); }, {3, -4, -4, 3});
  check_on_all(x, [](const Values& v) { return v[0] % v[1]; }, {1, 1, -1, -1});
  check_on_all(x, [](const Values& v) { return v[0] / v[1]; }, {3.5, -3.5, -3.5, 3.5});
  check_on_all({floats({7.5, -7.5})}, [](const Values& v) { return v[0] % 2; }, {1.5, 0.5});
  const gc::Tensor least = ints({std::numeric_limits<std::int64_t>::min()});
  check_on_all({least}, [](const Values& v) { return gc::floor_div(v[0], -1); }, least);
  check_on_all({least}, [](const Values& v) { return v[0] % -1; }, {0});
  check_on_all({ints({1, 70, -1})}, [](const Values& v) { return 5 << v[0]; }, {10, 0, 0});
  check_on_all({ints({1, 70, -1})}, [](const Values& v) { return -5 >> v[0]; }, {-3, -1, -1});
  check_on_all({ints({12})},
               [](const Values& v) { return gc::stack({v[0] & 10, v[0] | 10, v[0] ^ 10, ~v[0]}); },
               {8, 14, 6, -13});
  check_error([] { evaluate({ints({0})}, [](const Values& v) { return 1 % v[0]; }); },
              {"mod at values_test.cpp", "division by zero"});
}

TEST_CASE("operands meet in one dtype, which a scalar does not widen") {
  const auto meet = [](gc::DType a, gc::DType b) {
    gc::Program program;
    return gc::maximum(program.input("a", a, {}), program.input("b", b, {})).dtype();
  };
  CHECK(meet(gc::i64, gc::f16) == gc::f16);
  CHECK(meet(gc::f16, gc::bf16) == gc::f32);
  CHECK(meet(gc::f32, gc::f64) == gc::f64);
  CHECK(meet(gc::u8, gc::i8) == gc::i16);
  CHECK(meet(gc::boolean, gc::i32) == gc::i32);
  check_error([&] { meet(gc::u64, gc::i8); }, {"maximum at", "u64", "i8"});
  gc::Program program;
  const gc::Value bytes = program.input("bytes", gc::u8, {});
  CHECK((bytes + 1).dtype() == gc::u8);
  CHECK((bytes * 0.5).dtype() == gc::f32);
  CHECK((program.input("half", gc::bf16, {}) * 0.5).dtype() == gc::bf16);
  check_error([&] { bytes + 300; }, {"300 does not fit in u8"});
}

TEST_CASE("reductions") {
  check_on_all({table()}, [](const Values& v) { return gc::sum(v[0], {0}); }, {5, 7, 9});
  check_on_all({table()}, [](const Values& v) { return gc::mean(v[0], {-1}); }, {2, 5});
  check_on_all({table()}, [](const Values& v) { return gc::prod(v[0]); }, {720});
  check_on_all({table()}, [](const Values& v) { return gc::min(v[0], {1}); }, {1, 4});
  check_on_all({floats({3, 4})}, [](const Values& v) { return gc::norm(v[0]); }, {5});
  check_on_all({floats({1, 7, 7})}, [](const Values& v) { return gc::argmax(v[0]); }, {1});
  check_on_all({gc::full({300}, 200, gc::u8)}, [](const Values& v) { return gc::sum(v[0]); },
               {60000});
  check_on_all({gc::ones({70000}, gc::f16)}, [](const Values& v) { return gc::mean(v[0]); }, {1});
  CHECK(evaluate({table()}, [](const Values& v) { return gc::sum(v[0], {1}, true); }).sizes() ==
        gc::Sizes{2, 1});
}

TEST_CASE("views and joins") {
  check_on_all({table()}, [](const Values& v) { return gc::reshape(gc::transpose(v[0]), {-1}); },
               {1, 4, 2, 5, 3, 6});
  check_on_all({table()}, [](const Values& v) { return gc::slice(v[0], 1, -1, -gc::to_end, -2); },
               {3, 1, 6, 4});
  check_on_all({floats({1, 2})}, [](const Values& v) { return gc::broadcast(v[0], {2, 2}); },
               {1, 2, 1, 2});
  check_on_all({table(), floats({8, 9}, {2, 1})}, [](const Values& v) { return gc::concat(v, 1); },
               {1, 2, 3, 8, 4, 5, 6, 9});
  check_on_all({floats({1, 2}), floats({3, 4})}, [](const Values& v) { return gc::stack(v, 1); },
               {1, 3, 2, 4});
}

TEST_CASE("matmul") {
  check_on_all({table()}, [](const Values& v) { return gc::matmul(v[0], gc::transpose(v[0])); },
               {14, 32, 32, 77});
  check_on_all({table(), floats({1, 0, -1})},
               [](const Values& v) { return gc::matmul(v[0], v[1]); }, {-2, -2});
  check_on_all({floats({1, 2, 3})}, [](const Values& v) { return gc::matmul(v[0], v[0]); }, {14});
}

TEST_CASE("gather and scatter") {
  const gc::Tensor places = ints({2, 2, 0, -2}).reshape({2, 2});
  check_on_all({table(), ints({-1, 0})}, [](const Values& v) { return gc::gather(v[0], v[1], 1); },
               {3, 1, 6, 4});
  check_on_all({table(), places},
               [](const Values& v) { return gc::take_along_axis(v[0], v[1], 1); }, {3, 3, 4, 5});
  const Tensors x{table(), places, floats({10, 20, 30, 40}, {2, 2})};
  const auto by = [](gc::Combine combine) {
    return [=](const Values& v) { return gc::scatter(v[0], v[1], v[2], 1, combine); };
  };
  check_on_all(x, by(gc::Combine::replace), {1, 2, 20, 30, 40, 6});
  check_on_all(x, by(gc::Combine::add), {1, 2, 33, 34, 45, 6});
  check_on_all(x, by(gc::Combine::multiply), {1, 2, 600, 120, 200, 6});
}

TEST_CASE("softmax, cross-entropy and attention") {
  const float ln3 = std::log(3.0F);
  const gc::Tensor logits = floats({0, ln3, 5, 5}, {2, 2});
  check_near(
      {logits}, [](const Values& v) { return gc::softmax(v[0]); }, floats({0.25, 0.75, 0.5, 0.5}));
  check_near(
      {logits}, [](const Values& v) { return gc::exp(gc::log_softmax(v[0])); },
      floats({0.25, 0.75, 0.5, 0.5}));
  check_on_all({floats({-inf, 0, -inf, -inf}, {2, 2})},
               [](const Values& v) { return gc::softmax(v[0]); }, {0, 1, 0, 0});
  check_on_all({floats({NAN, 0})}, [](const Values& v) { return gc::softmax(v[0]); }, {NAN, NAN});
  const auto loss = [](const Values& v) { return gc::cross_entropy(v[0], v[1]); };
  constexpr float ln2 = std::numbers::ln2_v<float>;
  check_near({logits, ints({0, 1})}, loss, floats({1.5F * ln2}));
  check_near({logits, ints({0, -100})}, loss, floats({2 * ln2}));
  for (const gc::Options& options : all_devices()) {
    check_error([&] { evaluate({logits, ints({0, 2})}, loss, options); },
                {"cross_entropy at", "label 2", "2 classes"});
  }
  const Tensors x{floats({2, 0, 0, 0, 2, 0, 0, 0}, {2, 4}),
                  floats({0, 0, 0, 0, ln3, 0, 0, 0}, {2, 4}), floats({4, 8}, {2, 1})};
  check_near(x, [](const Values& v) { return gc::attention(v[0], v[1], v[2]); }, floats({7, 7}));
  check_near(
      x, [](const Values& v) { return gc::attention(v[0], v[1], v[2], {.causal = true}); },
      floats({4, 7}));
}

TEST_CASE("max_pool") {
  const gc::Tensor image = floats({1, 5, 2, 4, 3, 9, 8, 6, 7}, {1, 1, 3, 3});
  check_on_all({image}, [](const Values& v) { return gc::max_pool(v[0], {2}, {.stride = {1}}); },
               {5, 9, 8, 9});
  check_on_all({image}, [](const Values& v) { return gc::max_pool(-v[0], {2}, {.padding = {1}}); },
               {-1, -2, -4, -3});
  check_on_all({image}, [](const Values& v) { return gc::max_pool(v[0], {2}, {.dilation = {2}}); },
               {8});
  check_on_all({image},
               [](const Values& v) {
                 return gc::max_pool(v[0], {4}, {.stride = {1}, .padding = {3}, .dilation = {2}});
               },
               {3, 9, 3, 6, 8, 6, 3, 9, 3});
}

TEST_CASE("a loser gets no share of an infinite gradient") {
  const Body root_of_max = [](const Values& v) { return gc::sqrt(gc::max(v[0])); };
  CHECK(Numbers(gradients_of({floats({0, -1})}, root_of_max)[0]) == Numbers{inf, 0});
  CHECK(Numbers(gradients_of({floats({NAN, -1})}, root_of_max)[0]) == Numbers{NAN, NAN});
  const Body root_of_scattered = [](const Values& v) {
    return gc::sqrt(gc::scatter(v[0], v[1], v[2], 0, gc::Combine::max));
  };
  const gc::Results found =
      gradients_of({floats({-2}), ints({0, 0}), floats({0, -1})}, root_of_scattered);
  CHECK(Numbers(found["x0"]) == Numbers{0});
  CHECK(Numbers(found["x2"]) == Numbers{inf, 0});
}

TEST_CASE("dropout keeps the mean, and draws anew for each op and each call") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {100000});
  program.output("a", gc::dropout(x, 0.25));
  program.output("b", gc::dropout(x, 0.25));
  program.output("kept", gc::mean(program.value("a") > 0));
  program.output("mean", gc::mean(program.value("a")));
  gc::Function f(program);
  const Tensors ones{gc::ones({100000})};
  const gc::Results first = f.run(ones);
  CHECK(first["kept"].item() == doctest::Approx(0.75).epsilon(0.005));
  CHECK(first["mean"].item() == doctest::Approx(1).epsilon(0.005));
  CHECK_FALSE(same_bits(first["a"], first["b"]));
  CHECK_FALSE(same_bits(first["a"], f.run(ones)["a"]));
  CHECK_FALSE(same_bits(first["a"], gc::Function(program, {.seed = 1}).run(ones)["a"]));
  CHECK(same_bits(f.eval(ones)["a"], ones[0]));
  CHECK(f.random_calls() == 2);
  f.set_random_calls(0);
  CHECK(same_bits(first["a"], f.run(ones)["a"]));
}

TEST_CASE("a bad operand fails at the line that built it, with the op and the types") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {32, 784});
  const gc::Value w = program.parameter("w", gc::f32, {512, 10});
  const gc::ModuleScope encoder(program, "encoder");
  const gc::ModuleScope layer(program, "fc1");
  const std::string line = std::to_string(__LINE__ + 1);
  const auto multiply = [&] { gc::matmul(x, w); };
  check_error(multiply,
              {"matmul at values_test.cpp:" + line +
               " (encoder.fc1): cannot multiply x f32[32,784] by w f32[512,10]: 784 is not 512"});
  check_error([&] { x + w; },
              {"add at values_test.cpp", "x f32[32,784]", "w f32[512,10]", "equal or 1"});
  check_error([&] { x & x; }, {"and at", "integers or booleans", "cast()"});
  check_error([&] { gc::sum(x, {2}); }, {"sum at", "axis 2"});
  check_error([&] { gc::sum(x, {1, -1}); }, {"sum at", "repeated"});
  check_error([&] { gc::reshape(x, {-1, 5}); }, {"cannot reshape x f32[32,784] to [-1,5]"});
  check_error([&] { gc::concat({x, w}, 0); }, {"cannot join", "x f32[32,784]"});
  check_error([&] { gc::where(x, 1, 2); }, {"must be boolean"});
  check_error([&] { gc::gather(x, w); }, {"needs integers", "w f32[512,10]"});
  check_error([&] { gc::slice(x, 0, 0, 1, 0); }, {"step"});
  check_error([&] { gc::dropout(x, 1.5); }, {"dropout at", "1.5"});
  check_error([&] { x + gc::Value(); }, {"add at", "undefined"});
  check_error([&] { gc::apply("tanhh", {x}); }, {"unknown op tanhh; did you mean tanh?"});
  check_error([&] { gc::apply("tanh", {x, x}); }, {"takes 1 operand, not 2"});
  check_error([&] { gc::apply("argmax", {x}); }, {"attribute axis is missing"});
  check_error([&] { gc::apply("argmax", {x}, {{"axis", 1.5}}); },
              {"axis must be of kind int, not float"});
  gc::Program other;
  check_error([&] { x + other.input("z", gc::f32, {}); }, {"z belongs to another program"});
}

TEST_CASE("a loss near zero keeps its digits") {
  for (const gc::Options& options : all_devices()) {
    const auto loss = [](const Values& in) { return gc::cross_entropy(in[0], in[1]); };
    CHECK(evaluate({floats({-18, 0, -18}, {1, 3}), ints({1})}, loss, options).item() /
              3.0459959e-8 ==
          doctest::Approx(1));
  }
}
