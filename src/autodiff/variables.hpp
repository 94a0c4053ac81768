// Which values a derivative can be asked for.
#pragma once

#include <string_view>

#include "gradcut/value.hpp"

namespace gradcut::autodiff {

/// Throws where the derivative of `ys` for one of `xs` would be zero by mistake: for a constant,
/// whose ops have been folded, and for a value such as `x[0]` that only looks like one which `ys`
/// were computed from.
void require_variables(std::string_view function, const Values& ys, const Values& xs);

}  // namespace gradcut::autodiff
