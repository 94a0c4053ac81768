// Source locations for bindings to other languages. It is no part of the API.
#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace gradcut::detail {

/// Makes new ops record the location that `source` returns, such as `model.py:12`, unless that is
/// empty.
void set_location_source(std::string (*source)());

}  // namespace gradcut::detail
#pragma GCC visibility pop
