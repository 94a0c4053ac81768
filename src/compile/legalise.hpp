// Rewrites a program until its back end, or a plain kernel, can run every op.
#pragma once

#include "backend/backend.hpp"
#include "gradcut/passes.hpp"

namespace gradcut::compiler {

/// An op that the back end supports only in float32 has its 16-bit operands widened. An op that the
/// back end does not support, and that has no plain kernel, is decomposed.
void legalise(ir::Graph& graph, const backend::Backend& backend);

/// Removes from `list` the fusion passes whose ops the back end does not support.
PassList without_unsupported_fusions(PassList list, const backend::Backend& backend);

}  // namespace gradcut::compiler
