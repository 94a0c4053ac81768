// Facts about dtypes that the public header leaves out.
#pragma once

#include <array>
#include <string_view>

#include "gradcut/dtype.hpp"

namespace gradcut {

inline constexpr std::array all_dtypes{boolean, u8,  u16, u32,  u64, i8, i16,
                                       i32,     i64, f16, bf16, f32, f64};

constexpr bool is_half(DType dtype) { return dtype == f16 || dtype == bf16; }
bool is_signed(DType dtype);

/// The inverse of `to_string`.
DType parse_dtype(std::string_view name);

/// The dtype in which two tensors meet.
DType promote(DType a, DType b);

}  // namespace gradcut
