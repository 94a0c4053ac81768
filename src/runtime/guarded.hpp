// Memory with guard bytes on both sides, for checked mode.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/memory.hpp"
#include "gradcut/view.hpp"

namespace gradcut::runtime {

/// Two patterns that differ in every dtype. The first is NaN as a float and -1 as an integer.
enum class Poison : std::uint8_t { first = 0xFF, second = 0x00 };

class Guarded {
 public:
  /// Poisoned memory for elements of the dtype, sizes and strides of `like`.
  explicit Guarded(const View& like);
  explicit Guarded(std::size_t bytes);

  const View& view() const { return view_; }
  std::size_t bytes() const { return bytes_; }

  /// These copy all bytes that the view spans, gaps included, from or to a view of the same layout.
  void copy_from(const View& other);
  void copy_to(const View& other) const;
  bool equals(const View& other) const;

  void poison(Poison pattern);
  bool guards_are_intact() const;

 private:
  std::byte* first_byte() const;
  std::byte* first_byte_of(const View& other) const;

  View view_;
  std::size_t bytes_;
  /// The bytes from the lowest address to the first element, which differ under negative strides.
  std::size_t lead_;
  Memory memory_;
};

}  // namespace gradcut::runtime
