#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace gradcut {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  boolean,
  u8,
  u16,
  u32,
  u64,
  i8,
  i16,
  i32,
  i64,
  f16,
  bf16,
  f32,
  f64,
};
using enum DType;

/// Bytes that one element takes.
std::size_t element_bytes(DType dtype);
bool is_float(DType dtype);
/// True for the signed and unsigned integers, false for `boolean`.
bool is_integer(DType dtype);
std::string to_string(DType dtype);

/// The dtype of a C++ arithmetic type.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? f32 : f64;
  } else if constexpr (sizeof(T) == 1) {
    return std::is_signed_v<T> ? i8 : u8;
  } else if constexpr (sizeof(T) == 2) {
    return std::is_signed_v<T> ? i16 : u16;
  } else if constexpr (sizeof(T) == 4) {
    return std::is_signed_v<T> ? i32 : u32;
  } else {
    return std::is_signed_v<T> ? i64 : u64;
  }
}

}  // namespace gradcut
