// The kernels of the ops that run blocks. They belong to no back end: they only point a nested
// plan's buffers at the right memory, and interpret it.
#pragma once

#include "compile/executable.hpp"

namespace gradcut::runtime {

using compiler::Executable;

/// The step's blocks are those of `executable` from `first_block` on, in the order of their names.
std::unique_ptr<backend::Kernel> make_control(const Executable& executable, const plan::Step& step,
                                              std::size_t first_block);

}  // namespace gradcut::runtime
