#include "gradcut/random.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/fail.hpp"
#include "base/philox.hpp"
#include "base/storage.hpp"

namespace gradcut {
namespace {

template <class T, class Draw>
Tensor drawn(const Sizes& sizes, const Draw& draw) {
  Tensor result = uninitialised(dtype_of<T>(), sizes);
  for (T& element : result.write<T>()) element = draw();
  return result;
}

void require_float(DType dtype) {
  if (!is_float(dtype)) fail("cannot draw real numbers as {}: use integers()", to_string(dtype));
}

}  // namespace

std::uint64_t Random::bits() { return first_64_bits(philox(seed_, drawn_++, 0)); }

double Random::unit() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

Tensor Random::uniform(const Sizes& sizes, double low, double high, DType dtype) {
  require_float(dtype);
  return drawn<double>(sizes, [&] { return low + (high - low) * unit(); }).to(dtype);
}

Tensor Random::normal(const Sizes& sizes, double deviation, DType dtype) {
  require_float(dtype);
  const auto box_muller = [&] {
    const double radius = std::sqrt(-2 * std::log(1 - unit()));
    return deviation * radius * std::cos(2 * std::numbers::pi * unit());
  };
  return drawn<double>(sizes, box_muller).to(dtype);
}

Tensor Random::integers(const Sizes& sizes, std::int64_t low, std::int64_t high) {
  if (low >= high) fail("there is no integer from {} up to {}", low, high);
  const auto start = static_cast<std::uint64_t>(low);
  const std::uint64_t span = static_cast<std::uint64_t>(high) - start;
  return drawn<std::int64_t>(sizes, [&] {
    std::uint64_t word = bits();
    while (word < (0 - span) % span) word = bits();  // these few would favour small numbers
    return static_cast<std::int64_t>(start + word % span);
  });
}

Tensor Random::permutation(std::int64_t count) {
  Tensor result = uninitialised(i64, {count});
  const Writer<std::int64_t> order = result.write<std::int64_t>();
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t left = order.size(); left > 1; --left) {
    std::swap(order[left - 1], order[bits() % left]);
  }
  return result;
}

}  // namespace gradcut
