// Lets a language binding offer each function of C's math library that is an op.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gradcut/value.hpp"

#pragma GCC visibility push(default)
namespace gradcut::detail {

std::vector<std::string> math_function_names();
/// Calls the function of `ops.hpp` that has this name.
Value math_function(std::string_view name, const Operand& x);

}  // namespace gradcut::detail
#pragma GCC visibility pop
