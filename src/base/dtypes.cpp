#include "base/dtypes.hpp"

#include <algorithm>

#include <cmath>
#include <limits>
#include "base/fail.hpp"
#include "base/float_format.hpp"

namespace gradcut {
namespace {

enum class Family : std::uint8_t { truth, natural, integer, real };

struct Facts {
  std::string_view name;
  std::size_t bits;
  Family family;
};

constexpr std::array<Facts, all_dtypes.size()> table{{
    {"bool", 8, Family::truth},   {"u8", 8, Family::natural},      {"u16", 16, Family::natural},
    {"u32", 32, Family::natural}, {"u64", 64, Family::natural},    {"i8", 8, Family::integer},
    {"i16", 16, Family::integer}, {"i32", 32, Family::integer},    {"i64", 64, Family::integer},
    {"f16", 16, Family::real},    {"bf16", 16, Family::real},      {"f32", 32, Family::real},
    {"f64", 64, Family::real},    {"f8e4m3fn", 8, Family::real},   {"f8e4m3fnuz", 8, Family::real},
    {"f8e5m2", 8, Family::real},  {"f8e5m2fnuz", 8, Family::real}, {"f8e8m0", 8, Family::real},
    {"f6e2m3", 6, Family::real},  {"f6e3m2", 6, Family::real},     {"f4e2m1", 4, Family::real},
    {"u4", 4, Family::natural},   {"i4", 4, Family::integer},      {"u2", 2, Family::natural},
    {"i2", 2, Family::integer},
}};

const Facts& facts(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= table.size()) fail("{} is not the number of a dtype", index);
  return table[index];
}

}  // namespace

std::size_t element_bytes(DType dtype) { return (facts(dtype).bits + 7) / 8; }
std::size_t element_bits(DType dtype) { return facts(dtype).bits; }
bool is_float(DType dtype) { return facts(dtype).family == Family::real; }
bool is_integer(DType dtype) { return dtype != boolean && !is_float(dtype); }
bool is_signed(DType dtype) { return facts(dtype).family >= Family::integer; }
std::string to_string(DType dtype) { return std::string(facts(dtype).name); }

DType parse_dtype(std::string_view name) {
  for (const DType dtype : all_dtypes) {
    if (facts(dtype).name == name) return dtype;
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
  if (facts(a).family > facts(b).family) std::swap(a, b);
  if (facts(a).family == facts(b).family) {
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
