// What the stand-in for NVRTC gives as machine code: this mark, a size of 8 bytes, and a shared
// library. For each kernel K that has K_run, which takes its arguments as an array, and K_kinds,
// with a `p` for each pointer among them and a `-` for each number.
#pragma once

#include <string_view>

namespace stand_in {

inline constexpr std::string_view image_mark = "host code";

}  // namespace stand_in
