// Compiles a program and the sizes of its inputs into an executable.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compile/executable.hpp"

namespace gradcut::compiler {

/// Where the kernels come from. The runtime supplies two kinds of kernel, which run an interpreter.
struct Target {
  const backend::Backend& backend;
  /// Makes the kernel of a control-flow op. Its blocks are the executable's from `first_block` on,
  /// in the order of their names.
  std::unique_ptr<backend::Kernel> (*make_control)(const Executable& executable,
                                                   const plan::Step& step, std::size_t first_block);
  /// Makes the kernel of an op that falls back from the GPU to the host.
  std::unique_ptr<backend::Kernel> (*make_host_kernel)(const backend::StepView& step,
                                                       std::shared_ptr<Queue> queue);
};

/// Specialises a program for the sizes of its inputs, and takes it through the passes to kernels.
/// If `splits`, the program is a joint one and the sizes leave out its seeds.
/// `options.threads` must not be 0.
Executable compile(Program program, std::span<const Sizes> sizes, bool splits,
                   const Options& options, const Target& target);

/// Plans the backward half of `whole` for seeds on some of its outputs. The plan's sources are the
/// values of `whole.plan.saved` and then the seeds, and its outputs are the gradients.
Executable compile_partial_backward(const Executable& whole, const std::vector<bool>& is_seeded,
                                    const Options& options, const Target& target);

}  // namespace gradcut::compiler
