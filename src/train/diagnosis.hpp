// Stopping at a loss that is not finite, and finding the op where that began.
#pragma once

#include "gradcut/error.hpp"
#include "gradcut/function.hpp"

namespace gradcut::training {

/// Makes a call throw there, and so before it has written any state.
void require_finite(Program& program, const Value& loss);

/// Throws a better error if the model's loss on these inputs is not finite, and otherwise the same.
/// `draws` is the number of the call among those with random numbers.
[[noreturn]] void explain(const Error& error, const Program& model,
                          const std::vector<Tensor>& inputs, const Options& options,
                          std::uint64_t draws);

}  // namespace gradcut::training
