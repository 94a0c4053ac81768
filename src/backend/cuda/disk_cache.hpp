// Compiled kernels, kept from one process to the next.
#pragma once

#include <functional>
#include <string>

namespace gradcut::backend::cuda {

/// What `make` gave for this key before, or else gives now. A cache that is damaged or cannot be
/// written costs only time.
std::string cached(const std::string& key, const std::function<std::string()>& make);

}  // namespace gradcut::backend::cuda
