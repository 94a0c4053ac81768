#include "base/dtypes.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace gradcut {
namespace {

enum class Family : std::uint8_t { truth, natural, integer, real };

struct Facts {
  std::string_view name;
  std::size_t bytes;
  Family family;
};

constexpr std::array<Facts, all_dtypes.size()> table{{
    {"bool", 1, Family::truth},
    {"u8", 1, Family::natural},
    {"u16", 2, Family::natural},
    {"u32", 4, Family::natural},
    {"u64", 8, Family::natural},
    {"i8", 1, Family::integer},
    {"i16", 2, Family::integer},
    {"i32", 4, Family::integer},
    {"i64", 8, Family::integer},
    {"f16", 2, Family::real},
    {"bf16", 2, Family::real},
    {"f32", 4, Family::real},
    {"f64", 8, Family::real},
}};

const Facts& facts(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= table.size()) fail("{} is not the number of a dtype", index);
  return table[index];
}

}  // namespace

std::size_t element_bytes(DType dtype) { return facts(dtype).bytes; }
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

DType promote(DType a, DType b) {
  if (facts(a).family > facts(b).family) std::swap(a, b);
  if (facts(a).family == facts(b).family) {
    if (a != b && is_half(a) && is_half(b)) return f32;
    return element_bytes(a) > element_bytes(b) ? a : b;
  }
  if (a == boolean || is_float(b) || element_bytes(b) > element_bytes(a)) return b;
  if (a == u64) fail("no dtype holds both u64 and {}: cast one of them", to_string(b));
  if (a == u32) return i64;
  return a == u16 ? i32 : i16;
}

}  // namespace gradcut
