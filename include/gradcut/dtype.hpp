#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#pragma GCC visibility push(default)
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
  // ONNX's narrow formats, for storing and casting. In memory each element takes one byte.
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  f8e8m0,
  f6e2m3,
  f6e3m2,
  f4e2m1,
  u4,
  i4,
  u2,
  i2,
};
using enum DType;

/// Bytes that one element takes in memory.
std::size_t element_bytes(DType dtype);
/// Bits that one element takes in a file, where the types of fewer than 8 are packed.
std::size_t element_bits(DType dtype);
/// True for all floating-point dtypes, including the narrow ones.
bool is_float(DType dtype);
/// True for the signed and unsigned integers, false for `boolean`.
bool is_integer(DType dtype);
/// The enumerator's name, as in `f32`.
std::string to_string(DType dtype);

/// How the magnitude of a number is rounded when a narrow float cannot hold it exactly.
enum class Rounding : std::uint8_t { nearest_even, toward_zero, away_from_zero };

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
#pragma GCC visibility pop
