// What the table of op cases does not reach: the edges of the float range, and of the blocking.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "support/support.hpp"

namespace {

using Unary = gc::Value (*)(const gc::Operand&);

gc::Options reference() { return {.device = gc::Device("reference")}; }

/// Floats of every exponent and both signs, and the special ones.
gc::Tensor whole_range() {
  std::vector<float> values{0.0F,
                            -0.0F,
                            INFINITY,
                            -INFINITY,
                            NAN,
                            std::numeric_limits<float>::max(),
                            std::numeric_limits<float>::denorm_min()};
  for (std::uint32_t bits = 1; bits < 0x7F800000; bits += 40009) {
    values.push_back(std::bit_cast<float>(bits));
    values.push_back(-values.back());
  }
  for (int half = -41; half <= 41; ++half) values.push_back(static_cast<float>(half) / 2);
  return gc::tensor(values);
}

/// Units in the last place, taken at no less than `floor`.
double worst_ulps(const gc::Tensor& actual, const gc::Tensor& exact, float floor) {
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = exact.to_vector<double>();
  double worst = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const auto rounded = static_cast<float>(wanted[i]);
    if (!std::isfinite(rounded) || !std::isfinite(got[i])) {
      if (Numbers{got[i]} != Numbers{rounded}) return INFINITY;
      continue;
    }
    const float size = std::max({std::abs(rounded), floor, std::numeric_limits<float>::min()});
    worst = std::max(worst, std::abs(got[i] - wanted[i]) / std::ldexp(1.0, std::ilogb(size) - 23));
  }
  return worst;
}

}  // namespace

TEST_CASE("vector functions stay within their stated error over the whole float range") {
  struct Function {
    const char* name;
    Unary op;
    double ulps;
    float floor = 0;
  };
  const gc::Tensor x = whole_range();
  // Near their zeros, sine and cosine are held to an absolute error.
  for (const Function& function : std::vector<Function>{
           {"exp", gc::exp, 2},
           {"log", gc::log, 3},
           {"expm1", gc::expm1, 3},
           {"log1p", gc::log1p, 3},
           {"atan", gc::atan, 3},
           {"cube", [](const gc::Operand& v) { return gc::pow(v, 3); }, 1},
           {"root", [](const gc::Operand& v) { return gc::pow(v, -0.25); }, 1},
           {"power", [](const gc::Operand& v) { return gc::pow(1.5, v); }, 1},
           {"tanh", gc::tanh, 3},
           {"sigmoid", gc::sigmoid, 3},
           {"erf", gc::erf, 3},
           {"gelu", [](const gc::Operand& v) { return gc::gelu(v); }, 5, 0.125},
           {"gelu_slope", [](const gc::Operand& v) { return gc::gradient(gc::gelu(+v), +v); }, 4,
            0.5},
           {"sin", gc::sin, 3, 0.5},
           {"cos", gc::cos, 3, 0.5},
           {"sqrt", gc::sqrt, 0.5},
           {"floor", gc::floor, 0},
           {"ceil", gc::ceil, 0},
           {"round", gc::round, 0},
           {"sign", gc::sign, 0},
           {"abs", gc::abs, 0}}) {
    const Body body = [&](const Values& v) { return function.op(v[0]); };
    const gc::Tensor exact = evaluate({x.to(gc::f64)}, body, reference());
    for (const std::string& isa : gc::instruction_sets()) {
      INFO(std::string(function.name), " on ", isa);
      CHECK(worst_ulps(evaluate({x}, body, {.instruction_set = isa}), exact, function.floor) <=
            function.ulps);
    }
  }
}

TEST_CASE("vector conversions to and from 16-bit floats round as the plain ones do") {
  const gc::Tensor x = whole_range();
  for (const gc::DType dtype : {gc::f16, gc::bf16}) {
    for (const std::string& isa : gc::instruction_sets()) {
      CAPTURE(isa);
      const gc::Tensor narrow = evaluate(
          {x}, [&](const Values& v) { return gc::cast(v[0], dtype); }, {.instruction_set = isa});
      CHECK(Numbers(narrow) == Numbers(x.to(dtype)));
      CHECK(Numbers(evaluate({narrow}, [](const Values& v) { return gc::cast(v[0], gc::f32); },
                             {.instruction_set = isa})) == Numbers(narrow));
    }
  }
}

TEST_CASE("a product of operands that are stored in 16 bits has the bits of the widened one") {
  gc::Random random(5);
  const std::vector<gc::Sizes> shapes{{1, 300, 70},  {3, 520, 41}, {50, 2, 33}, {45, 131, 150},
                                      {200, 40, 90}, {20, 700, 9}, {37, 900, 3}};
  for (const gc::Sizes& shape : shapes) {
    for (int form = 0; form < 12; ++form) {
      const bool flips_a = form % 2 == 1;
      const bool flips_b = form / 2 % 2 == 1;
      const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool flips,
                              gc::DType dtype) {
        return random.normal(flips ? gc::Sizes{columns, rows} : gc::Sizes{rows, columns}).to(dtype);
      };
      const gc::Tensor a =
          matrix(shape[0], shape[1], flips_a, std::array{gc::bf16, gc::f16, gc::f32}[form / 4]);
      const gc::Tensor b = matrix(shape[1], shape[2], flips_b, form / 4 == 1 ? gc::f16 : gc::bf16);
      const Body body = [&](const Values& x) {
        return gc::apply("mixed_matmul", {flips_a ? gc::transpose(x[0]) : x[0],
                                          flips_b ? gc::transpose(x[1]) : x[1]})[0];
      };
      for (const std::string& isa : gc::instruction_sets()) {
        INFO(gc::to_string(shape), " in form ", form, " on ", isa);
        const gc::Tensor wide =
            evaluate({a.to(gc::f32), b.to(gc::f32)}, body, {.instruction_set = isa});
        CHECK(same_bits(
            evaluate({a, b}, body, {.instruction_set = isa, .without = {"bfloat16_products"}}),
            wide));
        CHECK(distance(evaluate({a, b}, body, {.instruction_set = isa}), wide) < 1e-5);
      }
    }
  }
}

TEST_CASE("matmul is exact on small integers for random shapes, transposes and thread counts") {
  gc::Random random(11);
  const auto draw = [&](std::int64_t most) {
    return static_cast<std::int64_t>(random.integers({}, 1, most + 1).item());
  };
  for (int trial = 0; trial < 100; ++trial) {
    std::array<std::int64_t, 3> dims{draw(trial % 2 == 0 ? 8 : 70), draw(70), draw(40)};
    dims[trial % 3] += trial % 4 == 0 ? 0 : draw(900);
    if (trial >= 60) dims[trial % 2 == 0 ? 0 : 2] = trial % 2 == 0 ? 1 : draw(2);
    const auto [m, n, k] = dims;
    const bool flip_a = draw(2) == 1;
    const bool flip_b = draw(2) == 1;
    const auto matrix = [&](gc::Sizes sizes, bool flip) {
      if (flip) std::swap(sizes[0], sizes[1]);
      return random.integers(sizes, -3, 4).to(gc::f32);
    };
    const Tensors x{matrix({m, k}, flip_a), matrix({k, n}, flip_b), matrix({1, n}, false)};
    const Body body = [&](const Values& v) {
      const gc::Value product =
          gc::matmul(flip_a ? gc::transpose(v[0]) : v[0], flip_b ? gc::transpose(v[1]) : v[1]);
      return trial % 5 < 2 ? gc::relu(product + v[2]) : product;
    };
    const gc::Tensor expected = evaluate(x, body, reference());
    for (const std::string& isa : gc::instruction_sets()) {
      INFO(m, " x ", n, " x ", k, " on ", isa);
      const auto threads = static_cast<int>(draw(64));
      CHECK(distance(evaluate(x, body, {.threads = threads, .instruction_set = isa}), expected) ==
            0);
    }
  }
}

TEST_CASE("long sums keep their precision, and their bits at any thread count") {
  const gc::Tensor x = gc::Random(5).uniform({1500001, 3});
  for (const gc::Ints& axes : {gc::Ints{}, {0}}) {
    const Body body = [&](const Values& v) { return gc::sum(v[0], axes); };
    const gc::Tensor alone = evaluate({x}, body, {.threads = 1});
    CHECK(distance(alone, evaluate({x}, body, reference())) < 1e-6);
    CHECK(same_bits(alone, evaluate({x}, body, {.threads = 7})));
  }
}

TEST_CASE("an instruction set or device that the machine lacks is refused by name") {
  check_error([] { gc::Function(gc::Program(), {.instruction_set = "avx1024"}); },
              {"avx1024", "baseline"});
  check_error([] { gc::Device("tpu"); }, {"unknown device tpu"});
  check_error([] { gc::Function(gc::Program(), {.threads = -1}); }, {"threads", "-1"});
}

TEST_CASE("convolutions that span many blocks, panels and chunks match reference") {
  struct Problem {
    gc::Sizes image;
    gc::Sizes weights;
    gc::ConvOptions options;
  };
  gc::Random random(0);
  for (const Problem& problem :
       std::vector<Problem>{{{1, 50, 6, 5}, {210, 50, 3, 3}, {.stride = {2, 1}, .padding = {1}}},
                            {{3, 3, 41, 37},
                             {9, 3, 5, 4},
                             {.stride = {1, 3}, .padding = {4, 1}, .dilation = {2, 1}}},
                            {{3, 37, 23, 29}, {37, 1, 3, 3}, {.padding = {1}, .groups = 37}},
                            {{2, 4, 3}, {8, 1, 1}, {.stride = {5}, .padding = {2}, .groups = 4}},
                            {{2, 1, 19, 3}, {5, 1, 3, 3}, {.padding = {1}}},
                            {{2, 2, 2, 1}, {5, 2, 3, 5}, {.padding = {3}}},
                            {{1, 3, 5, 4, 6}, {4, 3, 3, 2, 3}, {.stride = {2}, .padding = {2}}}}) {
    const Tensors inputs{random.normal(problem.image), random.normal(problem.weights, 0.1)};
    const Body body = [&](const Values& v) {
      return gc::sin(gc::conv(v[0], v[1], {}, problem.options));
    };
    const gc::Results expected = gradients_of(inputs, body, reference());
    for (const std::string& isa : gc::instruction_sets()) {
      INFO(to_string(problem.weights), " on ", isa);
      const gc::Results found = gradients_of(
          inputs, body, {.threads = 1, .instruction_set = isa, .checked = gc::CheckedMode{}});
      const gc::Results threaded =
          gradients_of(inputs, body, {.threads = 7, .instruction_set = isa});
      for (std::size_t i = 0; i < 2; ++i) {
        CHECK(distance(found[i], expected[i]) < 5e-6);
        CHECK(same_bits(threaded[i], found[i]));
      }
    }
  }
}

TEST_CASE("a convolutional network keeps its channels last, and may be told not to") {
  namespace nn = gc::nn;
  nn::Sequential net(nn::Conv2d(1, 8, 3), nn::BatchNorm(8), nn::ReLU(), nn::MaxPool({2}),
                     nn::Conv2d(8, 8, 3), nn::AdaptiveAvgPool({1}));
  const gc::Tensor x = gc::Random(0).normal({2, 1, 12, 12});
  const gc::Program program = gc::trace(net, x);
  const auto transposed_copies = [&](const gc::Function& f) {
    const std::string plan = to_string(f.plan(gc::CallKind::forward, {x}));
    return contains(plan, "f32[2,8,10,10]") || contains(plan, "f32[2,8,5,5]");
  };
  gc::Options options;
  options.passes.remove("sink_transposes");
  const gc::Function plain(program, options);
  const gc::Function fast(program);
  CHECK(transposed_copies(plain));
  CHECK_FALSE(transposed_copies(fast));
  CHECK(distance(fast.forward({x}).tape.backward()[0], plain.forward({x}).tape.backward()[0]) <
        1e-6);
}
