#include "base/dtypes.hpp"

#include <algorithm>

#include <cmath>
#include <limits>
#include "base/fail.hpp"
#include "base/float_format.hpp"

namespace gradcut {
namespace {

enum class Category : std::uint8_t { logical, unsigned_integer, signed_integer, floating };

struct DTypeInfo {
  std::string_view name;
  std::size_t bits;
  Category category;
};

constexpr std::array<DTypeInfo, all_dtypes.size()> table{{
    {"bool", 8, Category::logical},          {"u8", 8, Category::unsigned_integer},
    {"u16", 16, Category::unsigned_integer}, {"u32", 32, Category::unsigned_integer},
    {"u64", 64, Category::unsigned_integer}, {"i8", 8, Category::signed_integer},
    {"i16", 16, Category::signed_integer},   {"i32", 32, Category::signed_integer},
    {"i64", 64, Category::signed_integer},   {"f16", 16, Category::floating},
    {"bf16", 16, Category::floating},        {"f32", 32, Category::floating},
    {"f64", 64, Category::floating},         {"f8e4m3fn", 8, Category::floating},
    {"f8e4m3fnuz", 8, Category::floating},   {"f8e5m2", 8, Category::floating},
    {"f8e5m2fnuz", 8, Category::floating},   {"f8e8m0", 8, Category::floating},
    {"f6e2m3", 6, Category::floating},       {"f6e3m2", 6, Category::floating},
    {"f4e2m1", 4, Category::floating},       {"u4", 4, Category::unsigned_integer},
    {"i4", 4, Category::signed_integer},     {"u2", 2, Category::unsigned_integer},
    {"i2", 2, Category::signed_integer},
}};

const DTypeInfo& dtype_info(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= table.size()) fail("{} is not the number of a dtype", index);
  return table[index];
}

}  // namespace

std::size_t element_bytes(DType dtype) { return (dtype_info(dtype).bits + 7) / 8; }
std::size_t element_bits(DType dtype) { return dtype_info(dtype).bits; }
bool is_float(DType dtype) { return dtype_info(dtype).category == Category::floating; }
bool is_integer(DType dtype) { return dtype != boolean && !is_float(dtype); }
bool is_signed(DType dtype) { return dtype_info(dtype).category >= Category::signed_integer; }
std::string to_string(DType dtype) { return std::string(dtype_info(dtype).name); }

DType parse_dtype(std::string_view name) {
  for (const DType dtype : all_dtypes) {
    if (dtype_info(dtype).name == name) return dtype;
  }
  fail("unknown dtype {}; the dtypes are {}", printable(name),
       join(all_dtypes, ", ", [](DType dtype) { return to_string(dtype); }));
}

std::pair<double, double> range_of(DType dtype) {
  if (dtype == boolean) return {0, 1};
  if (is_float(dtype)) {
    double largest =
        dtype == f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    if (element_bits(dtype) < 32) largest = largest_float(dtype);
    return {dtype == f8e8m0 ? decode_float(0, dtype) : -largest, largest};
  }
  const double span = std::ldexp(1, static_cast<int>(element_bits(dtype)));
  return is_signed(dtype) ? std::pair(-span / 2, span / 2 - 1) : std::pair(0.0, span - 1);
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (dtype_info(a).category > dtype_info(b).category) std::swap(a, b);
  if (dtype_info(a).category == dtype_info(b).category) {
    const DType wider = element_bits(a) > element_bits(b) ? a : b;
    // Of two narrow floats, one may have more range and the other more precision, so both go to
    // f32.
    return is_float(wider) && wider != f64 ? f32 : wider;
  }
  if (a == boolean || is_float(b) || element_bits(b) > element_bits(a)) return b;
  for (const DType wider : {i4, i8, i16, i32, i64}) {
    if (element_bits(wider) > element_bits(a)) return wider;
  }
  fail("no dtype holds both u64 and {}: cast one of them", to_string(b));
}

}  // namespace gradcut
