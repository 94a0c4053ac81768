// The narrow number formats, and quantising.
#include <cmath>

#include "support/support.hpp"

namespace {

using gc::Value;
using namespace std::string_literals;

struct Format {
  gc::DType dtype;
  double largest;
  double smallest;
  std::vector<int> nans;
  std::vector<int> infinities;
};

const std::vector<Format>& formats() {
  static const std::vector<Format> table{
      {gc::f8e4m3fn, 448, 0x1p-9, {0x7F, 0xFF}, {}},
      {gc::f8e4m3fnuz, 240, 0x1p-10, {0x80}, {}},
      {gc::f8e5m2, 57344, 0x1p-16, {0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF}, {0x7C, 0xFC}},
      {gc::f8e5m2fnuz, 57344, 0x1p-17, {0x80}, {}},
      {gc::f6e2m3, 7.5, 0.125, {}, {}},
      {gc::f6e3m2, 28, 0.0625, {}, {}},
      {gc::f4e2m1, 6, 0.5, {}, {}}};
  return table;
}

double decoded(int code, gc::DType dtype) {
  return gc::from_bytes(std::string(1, static_cast<char>(code)), dtype, {}).item();
}
int encoded(double value, gc::DType dtype) {
  return static_cast<unsigned char>(to_bytes(gc::scalar(value).to(dtype))[0]);
}

gc::Tensor converted(const gc::Tensor& x, gc::DType dtype, const gc::CastOptions& options = {}) {
  return gc::compile([&](const Value& value) { return gc::cast(value, dtype, options); })(x);
}

}  // namespace

TEST_CASE("every code of each narrow float round-trips, and every midpoint goes to the even one") {
  for (const Format& format : formats()) {
    INFO(to_string(format.dtype));
    const int sign = 1 << (gc::element_bits(format.dtype) - 1);
    std::vector<int> nans;
    std::vector<int> infinities;
    for (int code = 0; code < 2 * sign; ++code) {
      const double value = decoded(code, format.dtype);
      if (!std::isfinite(value)) {
        (std::isnan(value) ? nans : infinities).push_back(code);
        continue;
      }
      CHECK(encoded(value, format.dtype) == code);
      if (code > sign) CHECK(value == -decoded(code - sign, format.dtype));
      if (code >= sign || value == format.largest) continue;
      const double next = decoded(code + 1, format.dtype);
      const double middle = (value + next) / 2;
      CHECK(next > value);
      CHECK(encoded(middle, format.dtype) == code + code % 2);
      CHECK(encoded(std::nextafter(middle, 0), format.dtype) == code);
      CHECK(encoded(std::nextafter(middle, next), format.dtype) == code + 1);
      CHECK(decoded(encoded(-middle, format.dtype), format.dtype) ==
            -decoded(code + code % 2, format.dtype));
    }
    CHECK(nans == format.nans);
    CHECK(infinities == format.infinities);
    CHECK(decoded(1, format.dtype) == format.smallest);
    CHECK(Numbers(converted(floats({1e9, -INFINITY}), format.dtype)) ==
          Numbers{format.largest, -format.largest});
    CHECK(std::isnan(converted(floats({NAN}), format.dtype).item()) == !format.nans.empty());
    CHECK(encoded(-0.0, format.dtype) == (format.nans == std::vector{0x80} ? 0 : sign));
  }
}

TEST_CASE("without saturation, a number that rounds past the largest is infinite or NaN") {
  CHECK(Numbers(converted(floats({464, 465, 480, 490}), gc::f8e4m3fn, {.saturate = false})) ==
        Numbers{448, NAN, NAN, NAN});
  CHECK(Numbers(converted(floats({61439, 61440, -61440}), gc::f8e5m2, {.saturate = false})) ==
        Numbers{57344, INFINITY, -INFINITY});
  CHECK(Numbers(converted(floats({247, 248, -INFINITY}), gc::f8e4m3fnuz, {.saturate = false})) ==
        Numbers{240, NAN, NAN});
  CHECK(Numbers(converted(floats({1e9}), gc::f16)) == Numbers{INFINITY});
}

TEST_CASE("a conversion takes a scale, and bfloat16 truncates on request") {
  CHECK(Numbers(converted(floats({1000, 1}), gc::f8e4m3fn, {.scale = 4})) == Numbers{256, 0.25});
  const gc::Tensor x = floats({0x1.01p0F, 0x1.03p0F, -0x1.01Fp0F, 0x1.FFFp127F});
  CHECK(Numbers(converted(x, gc::bf16)) == Numbers{1, 0x1.04p0, -0x1.02p0, INFINITY});
  CHECK(Numbers(converted(x, gc::bf16, {.rounding = gc::Rounding::toward_zero})) ==
        Numbers{1, 0x1.02p0, -1, 0x1.FEp127});
  check_error([&] { converted(x, gc::i8, {.rounding = gc::Rounding::toward_zero}); },
              {"16 bits and fewer", "i8"});
}

TEST_CASE("f8e8m0 holds powers of two") {
  for (int code = 0; code < 255; ++code)
    CHECK(encoded(std::ldexp(1, code - 127), gc::f8e8m0) == code);
  const gc::Tensor x = floats({1.25, 3, 0, INFINITY, NAN});
  CHECK(Numbers(converted(x, gc::f8e8m0)) == Numbers{1, 4, 0x1p-127, 0x1p127, NAN});
  CHECK(Numbers(converted(x, gc::f8e8m0,
                          {.rounding = gc::Rounding::away_from_zero, .saturate = false})) ==
        Numbers{2, 4, NAN, NAN, NAN});
}

TEST_CASE("elements of under a byte pack with the first lowest, and are padded with zeros") {
  CHECK(to_bytes(ints({1, -2, -8}).to(gc::i4)) == "\xE1\x08");
  CHECK(to_bytes(ints({15, 0, 3}).to(gc::u4)) == "\x0F\x03");
  CHECK(to_bytes(ints({1, -1, 0, -2, 1}).to(gc::i2)) == "\x8D\x01");
  CHECK(Numbers(gc::from_bytes("\xE1\x08", gc::i4, {3})) == Numbers{1, -2, -8});
  CHECK(Numbers(gc::from_bytes("\x8D\x01", gc::u2, {5})) == Numbers{1, 3, 0, 2, 1});
  CHECK(to_bytes(floats({0.125, -7.5, 1}).to(gc::f6e2m3)) == "\xC1\x8F\x00"s);
  CHECK(Numbers(gc::from_bytes("\xC1\x8F\x00"s, gc::f6e2m3, {3})) == Numbers{0.125, -7.5, 1});
  CHECK(Numbers(floats({-9.5, 7.9, 99, NAN}).to(gc::i4)) == Numbers{-8, 7, 7, 0});
  CHECK(Numbers(ints({-1, 17}).to(gc::u4)) == Numbers{15, 1});
  check_error([] { gc::from_bytes("abc", gc::i4, {3}); }, {"takes 2 bytes, not 3"});
}

TEST_CASE("quantise rounds to even and saturates, for each channel too") {
  const auto f = gc::compile(
      [](const Value& x, const Value& scale) { return gc::quantise(x, gc::u8, scale, 128); });
  CHECK(Numbers(f(floats({1, 3, -999, 999}), floats({2}))) == Numbers{128, 130, 0, 255});
  CHECK(Numbers(f(floats({4, 4}), floats({1, 2}))) == Numbers{132, 130});
  const auto narrow = gc::compile(
      [](const Value& x) { return gc::dequantise(gc::quantise(x, gc::f8e4m3fn, 2), 2); });
  CHECK(Numbers(narrow(floats({0.5, 35, 9999}))) == Numbers{0.5, 36, 896});
}

TEST_CASE("the gradient passes straight through quantising, except where it saturates") {
  const auto f = gc::compile([](const Value& x, const Value& scale) {
    return gc::dequantise(gc::transpose(gc::unsqueeze(gc::quantise(x, gc::i4, scale), {0})), scale);
  });
  auto [outputs, tape] = f.forward(floats({0.625, 3.625, 9, -9}), floats({0.5}));
  CHECK(Numbers(outputs[0]) == Numbers{0.5, 3.5, 3.5, -4});
  const gc::Results gradients = tape.backward();
  CHECK(Numbers(gradients[0]) == Numbers{1, 1, 0, 0});
  CHECK(gradients[1].item() == -0.25 - 0.25 + 7 - 8);  // the rounding errors, and the limits
}
