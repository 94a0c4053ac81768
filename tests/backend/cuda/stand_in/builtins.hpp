// What CUDA C++ has built in, for the host's compiler. It comes before each generated source.
// One thread runs at a time and one block after another, so atomics are plain and shared memory is
// static.
#pragma once

#include "thread_link.hpp"

extern "C" {
ThreadLink* thread_link;
}

#define __global__
#define __device__
#define __forceinline__
#define __launch_bounds__(threads)
#define __shared__ static
#define threadIdx (thread_link->thread)
#define blockIdx (thread_link->block)
#define __syncthreads thread_link->barrier
#define __shfl_xor_sync thread_link->shuffle
#define __uint_as_float(x) __builtin_bit_cast(float, static_cast<unsigned>(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, static_cast<float>(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, static_cast<double>(x))
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define floor __builtin_floor
#define floorf __builtin_floorf
#define ceil __builtin_ceil
#define ceilf __builtin_ceilf
#define rint __builtin_rint
#define rintf __builtin_rintf
#define exp __builtin_exp
#define expf __builtin_expf
#define log __builtin_log
#define logf __builtin_logf
#define expm1 __builtin_expm1
#define expm1f __builtin_expm1f
#define log1p __builtin_log1p
#define log1pf __builtin_log1pf
#define atan __builtin_atan
#define atanf __builtin_atanf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf
#define tanh __builtin_tanh
#define tanhf __builtin_tanhf
#define sin __builtin_sin
#define sinf __builtin_sinf
#define cos __builtin_cos
#define cosf __builtin_cosf
#define erf __builtin_erf
#define erfc __builtin_erfc
#define erfcf __builtin_erfcf
#define erff __builtin_erff
#define pow __builtin_pow
#define powf __builtin_powf
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define fmod __builtin_fmod
#define round __builtin_round
#define ldexp __builtin_ldexp

#define ATOMIC(name, Type, next)              \
  static Type name(Type* place, Type given) { \
    const Type old = *place;                  \
    *place = next;                            \
    return old;                               \
  }
using Word64 = unsigned long long;
ATOMIC(atomicAdd, float, old + given)
ATOMIC(atomicAdd, double, old + given)
ATOMIC(atomicAdd, Word64, old + given)
ATOMIC(atomicMax, Word64, old > given ? old : given)
ATOMIC(atomicExch, Word64, given)

static Word64 atomicCAS(Word64* place, Word64 expected, Word64 given) {
  return atomicExch(place, *place == expected ? given : *place);
}
