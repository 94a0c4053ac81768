#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#pragma GCC visibility push(default)
namespace gradcut {

/// The most dims that a tensor or value can have.
inline constexpr std::size_t max_rank = 12;

/// The concrete dims (or strides) of a tensor. Held inline, so a copy never allocates.
class Sizes {
 public:
  Sizes() = default;
  Sizes(std::initializer_list<std::int64_t> sizes);
  explicit Sizes(std::span<const std::int64_t> sizes);

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](std::size_t axis) const { return items_[axis]; }
  std::int64_t& operator[](std::size_t axis) { return items_[axis]; }
  const std::int64_t* begin() const { return items_.data(); }
  const std::int64_t* end() const { return items_.data() + size_; }
  std::int64_t back() const { return items_[size_ - 1]; }
  void push_back(std::int64_t size);

  /// The product of the sizes. Throws if one is negative or the product overflows.
  std::int64_t count() const;

  bool operator==(const Sizes& other) const = default;

 private:
  std::size_t size_ = 0;
  std::array<std::int64_t, max_rank> items_{};
};

/// The sizes as text, as in `[32,784]`.
std::string to_string(const Sizes& sizes);

}  // namespace gradcut
#pragma GCC visibility pop
