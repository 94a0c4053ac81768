// Checks which values a derivative can be taken with respect to.
#pragma once

#include <string_view>

#include "gradcut/value.hpp"

namespace gradcut::autodiff {

/// Throws if the derivative of `ys` with respect to one of `xs` would be zero by mistake: for a
/// constant, whose ops have been folded, and for a fresh value such as `x[0]`, which only looks
/// like a value that `ys` were computed from.
void require_variables(std::string_view function, const Values& ys, const Values& xs);

}  // namespace gradcut::autodiff
