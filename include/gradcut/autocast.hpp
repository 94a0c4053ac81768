#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Which ops besides the allowed ones run in 16 bits.
enum class AutocastLevel : std::uint8_t {
  /// The allowed ops run in 16 bits, and so do others whose operands are all in 16 bits already.
  conservative,
  /// Every op that is not denied runs in 16 bits.
  aggressive,
};

/// Options of `autocast`: which ops run in 16 bits, and in which dtype.
struct AutocastOptions {
  /// The 16-bit dtype: bf16 or f16.
  DType dtype = bf16;
  AutocastLevel level = AutocastLevel::conservative;
  /// The names of the ops that run in 16 bits, and of those that must not. A custom op runs in 16
  /// bits only if it is allowed.
  std::set<std::string> allow = {"conv", "conv_transpose", "matmul"};
  std::set<std::string> deny = {"cross_entropy", "cumsum", "div",     "expm1",       "log1p",
                                "normalise",     "exp",    "log",     "log_softmax", "pow",
                                "moments",       "prod",   "softmax", "sqrt",        "sum"};
};

/// Mixed precision: runs float32 ops in 16 bits. Inputs, parameters, outputs and gradients stay
/// float32, and products and sums accumulate in float32. Apply it before `training_step` or
/// autodiff.
Program autocast(Program program, const AutocastOptions& options = {});

}  // namespace gradcut
#pragma GCC visibility pop
