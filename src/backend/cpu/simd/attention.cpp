#include "backend/cpu/simd/attention.hpp"

#include <array>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd/attention-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gradcut::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr ScoreKernels<float> table = scores::kernels<float>;

}  // namespace
}  // namespace gradcut::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradcut::backend::cpu {

template <>
const ScoreKernels<float>& score_kernels(Isa isa) {
  return GRADCUT_TABLE_FOR(isa, table);
}

}  // namespace gradcut::backend::cpu
#endif
