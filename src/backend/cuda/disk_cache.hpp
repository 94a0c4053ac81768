// Compiled kernels, kept from one process to the next.
#pragma once

#include <functional>
#include <string>

namespace gradcut::backend::cuda {

/// Returns the cached value for `key`, or calls `make` and stores its result. A cache that is
/// damaged or cannot be written costs only time.
std::string cached(const std::string& key, const std::function<std::string()>& make);

}  // namespace gradcut::backend::cuda
