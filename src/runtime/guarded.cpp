#include "runtime/guarded.hpp"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/layout.hpp"

namespace gradcut::runtime {
namespace {

constexpr std::size_t guard_bytes = 512;
/// The pattern is huge as a float and as an integer, so that a stray read shows in the results too.
constexpr std::byte guard_pattern{0x7B};

}  // namespace

Guarded::Guarded(const View& like) : view_(like) {
  const Extent extent = extent_of(like.sizes, like.strides);
  bytes_ = static_cast<std::size_t>(extent.end - extent.begin) * element_bytes(like.dtype);
  lead_ = static_cast<std::size_t>(-extent.begin) * element_bytes(like.dtype);
  memory_ = allocate(bytes_ + 2 * guard_bytes);
  std::fill_n(memory_.get(), bytes_ + 2 * guard_bytes, guard_pattern);
  view_.data = first_byte() + lead_;
  poison(Poison::first);
}

Guarded::Guarded(std::size_t bytes)
    : Guarded(View{nullptr, u8, {static_cast<std::int64_t>(bytes)}, {1}}) {}

std::byte* Guarded::first_byte() const { return memory_.get() + guard_bytes; }

std::byte* Guarded::first_byte_of(const View& other) const {
  return static_cast<std::byte*>(other.data) - lead_;
}

void Guarded::copy_from(const View& other) {
  std::copy_n(first_byte_of(other), bytes_, first_byte());
}

void Guarded::copy_to(const View& other) const {
  std::copy_n(first_byte(), bytes_, first_byte_of(other));
}

bool Guarded::equals(const View& other) const {
  return std::equal(first_byte(), first_byte() + bytes_, first_byte_of(other));
}

void Guarded::poison(Poison pattern) {
  std::memset(first_byte(), static_cast<int>(pattern), bytes_);
}

bool Guarded::guards_are_intact() const {
  const auto is_intact = [](const std::byte* guard) {
    return std::ranges::count(std::span(guard, guard_bytes), guard_pattern) == guard_bytes;
  };
  return is_intact(memory_.get()) && is_intact(first_byte() + bytes_);
}

}  // namespace gradcut::runtime
