// The microkernels are templates on the element. The library uses them for float32, and this runs
// them on float64, with the baseline instruction set.
#include <cmath>

#include "backend/cpu/simd/attention-inl.hpp"
#include "backend/cpu/simd/elementwise-inl.hpp"
#include "backend/cpu/simd/gemm-inl.hpp"
#include "backend/cpu/simd/rows-inl.hpp"
#include "support/support.hpp"

namespace {

namespace cpu = gc::backend::cpu;
namespace simd = cpu::HWY_NAMESPACE;

/// A sum in float32 would lose this.
constexpr double tiny = 0x1p-40;

TEST_CASE("the GEMM keeps the digits of float64, for operands in either layout") {
  constexpr std::int64_t size = 13;
  std::vector<double> a(size * size);
  std::iota(a.begin(), a.end(), 1);
  const std::vector<double> b(size * size, 1 + tiny);
  constexpr auto kernels = simd::gemm::kernels<double>();
  for (const bool is_transposed : {false, true}) {
    const cpu::GemmOperand left(a.data(), is_transposed ? 1 : size, is_transposed ? size : 1);
    for (const auto multiply : {kernels.multiply, kernels.multiply_thin}) {
      if (is_transposed && multiply == kernels.multiply_thin) continue;
      alignas(64) std::array<double, 1024> scratch{};
      std::vector<double> c(size * size);
      multiply({left, {b.data(), 1, size}, c.data(), size, size, size, size, 8, scratch.data()});
      for (std::int64_t row = 0; row < size; ++row) {
        double total = 0;
        for (std::int64_t k = 0; k < size; ++k) total += *left.as<double>().at(row, k);
        CHECK(c[row * size + row] == total * (1 + tiny));
      }
    }
  }
}

TEST_CASE("so do the kernels of rows, of attention and of elementwise ops") {
  std::array<double, 8> row{1, tiny, 2, 3, 4, 5, 6, 7};
  constexpr auto rows = simd::rows::kernels<double>;
  CHECK(rows.reductions[0].reduce_row(row.data(), 3) == 3 + tiny);
  const double total = std::exp(-1.0) + std::exp(tiny - 2) + 1;
  CHECK(std::abs(rows.exponentials(row.data(), 3, nullptr).total - total) < 1e-15);

  std::array<double, 8> sums{};
  const cpu::ElementwiseInput<double> in{row.data(), 0, 1};
  simd::elementwise::find<double>(gc::op::add)(
      {1, 8, sums.data(), 0, {in, in}, nullptr, nullptr, 0});
  CHECK(sums[1] == 2 * tiny);

  constexpr auto softmax = simd::scores::kernels<double>;
  constexpr cpu::ScoreShape shape{.keys = 4, .queries = 1, .stride = 8};
  const std::array<std::uint8_t, 4> keep{1, 1, 1, 0};
  std::array<double, 32> scores{};
  std::array<double, 32> kept{};
  std::array<double, 8> scales{};
  softmax.transpose({row.data(), 0}, shape, scores.data());
  softmax.transpose_keep({keep.data(), 0}, shape, kept.data());
  softmax.mask(shape, kept.data(), -HUGE_VAL, nullptr, scores.data());
  softmax.find_largest(shape, scores.data(), scales.data());
  softmax.forward(shape, nullptr, false, scales.data(), scores.data());
  CHECK(std::abs(scores[2 * shape.stride] * scales[0] - 1 / total) < 1e-15);
  CHECK(scores[3 * shape.stride] == 0);
}

}  // namespace
