#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace gradcut {

/// What the library throws for bad input. The message names the values and shapes involved.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace gradcut
#pragma GCC visibility pop
