#include <algorithm>
#include <cmath>

#include "base/float_format.hpp"
#include "base/philox.hpp"
#include "support/support.hpp"

TEST_CASE("copies and views share elements, and a clone does not") {
  gc::Tensor grid = floats({1, 2, 3, 4, 5, 6}, {2, 3});
  const gc::Tensor clone = grid.clone();
  const gc::Tensor flipped = grid.transpose();
  grid.slice(0, 1, 2).write<float>()[0] = 40;
  CHECK(Numbers(flipped) == Numbers{1, 40, 2, 5, 3, 6});
  CHECK(Numbers(flipped.reshape({6})) == Numbers{1, 40, 2, 5, 3, 6});
  CHECK(Numbers(clone) == Numbers{1, 2, 3, 4, 5, 6});
  CHECK(grid.to(gc::f32).is_same(grid));
  CHECK_FALSE(flipped.is_same(grid));
  CHECK(to_string(flipped) == "f32[3,2] {1, 40, 2, 5, 3, 6}");
}

TEST_CASE("copy_from is right where the two overlap") {
  const gc::Tensor row = floats({1, 2, 3, 4});
  row.slice(0, 0, 4).copy_from(row.slice(0, -1, -5, -1));
  CHECK(Numbers(row) == Numbers{4, 3, 2, 1});
}

TEST_CASE("misuse of a tensor is an error") {
  const gc::Tensor grid = gc::ones({2, 3});
  check_error([&] { grid.read<double>(); }, {"f32[2,3] as f64"});
  check_error([&] { grid.transpose().read<float>(); }, {"strides [1,3]", "contiguous()"});
  check_error([&] { grid.item(); }, {"one element", "f32[2,3]"});
  check_error([&] { grid.reshape({4}); }, {"cannot reshape f32[2,3] to [4]"});
  check_error([] { gc::Tensor().clone(); }, {"undefined"});
  check_error([] { gc::zeros({-1}); }, {"negative"});
  check_error([] { gc::zeros({1LL << 40, 1LL << 40}); }, {"too many elements"});
  check_error([] { gc::zeros({1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}); }, {"12 dims"});
  check_error([] { gc::Tensor::borrow(nullptr, gc::f32, {1}); }, {"null"});
}

TEST_CASE("floats become integers by truncation and saturate, and integers wrap") {
  CHECK(Numbers(floats({-1.9, 2.9, 1e30, -1e30, NAN}).to(gc::i8)) == Numbers{-1, 2, 127, -128, 0});
  CHECK(Numbers(ints({-1, 256, 300}).to(gc::u8)) == Numbers{255, 0, 44});
  CHECK(Numbers(floats({0, -0.0, 0.1, NAN}).to(gc::boolean)) == Numbers{0, 0, 1, 1});
}

TEST_CASE(
    "every 16-bit float survives a round trip, and every midpoint goes to the even neighbour") {
  for (const gc::DType format : {gc::f16, gc::bf16}) {
    const int infinity = format == gc::f16 ? 0x7C00 : 0x7F80;
    int wrong = 0;
    for (int code = 0; code < infinity; ++code) {
      const auto encodes = [&](double value, int expected) {
        wrong += gc::encode_float(value, format) != expected ? 1 : 0;
      };
      const double value = gc::decode_float(code, format);
      const double next = code + 1 < infinity ? gc::decode_float(code + 1, format)
                                              : 2 * value - gc::decode_float(code - 1, format);
      const double middle = (value + next) / 2;
      encodes(value, code);
      encodes(-value, code | 0x8000);
      encodes(middle, code + code % 2);
      encodes(std::nextafter(middle, 0), code);
      encodes(std::nextafter(middle, next), code + 1);
    }
    CHECK(wrong == 0);
    CHECK(std::isnan(gc::decode_float(gc::encode_float(NAN, format), format)));
  }
  CHECK(gc::decode_float(0x7BFF, gc::f16) == 65504);
  CHECK(gc::decode_float(0x0001, gc::f16) == 0x1p-24);
  CHECK(gc::decode_float(0x3F80, gc::bf16) == 1);
}

TEST_CASE("Philox gives its published known answers") {
  CHECK(gc::philox(0, 0, 0) == gc::PhiloxWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(gc::philox(~0ULL, ~0ULL, ~0ULL) ==
        gc::PhiloxWords{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
}

TEST_CASE("random tensors follow their seed and their distribution") {
  CHECK(same_bits(gc::Random(1).normal({9}), gc::Random(1).normal({9})));
  CHECK_FALSE(same_bits(gc::Random(1).normal({9}), gc::Random(2).normal({9})));
  gc::Random random(3);
  const auto moment = [](const gc::Tensor& x, int power) {
    return evaluate({x}, [=](const Values& v) { return gc::mean(gc::pow(v[0], power)); }).item();
  };
  CHECK(moment(random.normal({100000}, 2), 2) == doctest::Approx(4).epsilon(0.02));
  CHECK(moment(random.uniform({100000}, 1, 3), 1) == doctest::Approx(2).epsilon(0.01));
  CHECK(moment(random.integers({100000}, -1, 2), 2) == doctest::Approx(2.0 / 3).epsilon(0.01));
  std::vector<float> order = random.permutation(6).to_vector();
  CHECK_FALSE(std::ranges::is_sorted(order));
  std::ranges::sort(order);
  CHECK(Numbers(gc::tensor(order)) == Numbers{0, 1, 2, 3, 4, 5});
}
