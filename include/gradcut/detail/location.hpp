// For bindings to other languages. It is no part of the API.
#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace gradcut::detail {

/// New ops then record what this returns, such as `model.py:12`, unless that is empty.
void set_location_source(std::string (*source)());

}  // namespace gradcut::detail
#pragma GCC visibility pop
