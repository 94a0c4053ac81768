#include "gradcut/sizes.hpp"

#include "base/fail.hpp"

namespace gradcut {

Sizes::Sizes(std::initializer_list<std::int64_t> sizes)
    : Sizes(std::span<const std::int64_t>(sizes.begin(), sizes.size())) {}

Sizes::Sizes(std::span<const std::int64_t> sizes) {
  for (const std::int64_t size : sizes) push_back(size);
}

void Sizes::push_back(std::int64_t size) {
  if (size_ == max_rank) fail("a tensor can have {} dims at most", max_rank);
  items_[size_++] = size;
}

std::int64_t Sizes::count() const {
  // Zeros are left out of the check, so that every partial product of the sizes is safe too.
  // The limit leaves room to count bytes.
  constexpr std::int64_t limit = std::int64_t{1} << 56;
  std::int64_t product = 1;
  bool is_empty = false;
  for (const std::int64_t size : *this) {
    if (size < 0) fail("the sizes {} have a negative dim", to_string(*this));
    if (size == 0) {
      is_empty = true;
    } else if (__builtin_mul_overflow(product, size, &product) || product > limit) {
      fail("the sizes {} have too many elements", to_string(*this));
    }
  }
  return is_empty ? 0 : product;
}

std::string to_string(const Sizes& sizes) {
  return "[" + join(sizes, ",", [](std::int64_t size) { return std::to_string(size); }) + "]";
}

}  // namespace gradcut
