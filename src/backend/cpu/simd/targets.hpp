// Which Highway targets are compiled. Include this before any header of Highway's.
//
// Each source file of this folder is compiled once for each target, and exports one table of
// function pointers. Nothing outside the folder sees a vector type.
#pragma once

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_BASELINE_TARGETS))

/// The instance of `table` for an instruction set. Highway's own dispatch is not used, because its
/// choice is global and ours is an option of each Function.
#define GRADCUT_TABLE_FOR(isa, table)                                         \
  (*std::array<decltype(&HWY_STATIC_DISPATCH(table)), 5>{                     \
      HWY_CHOOSE_AVX3(table), HWY_CHOOSE_AVX2(table), HWY_CHOOSE_SSE4(table), \
      HWY_CHOOSE_NEON(table), &HWY_STATIC_DISPATCH(table)}[static_cast<std::size_t>(isa)])
