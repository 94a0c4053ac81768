// The default back end: float32 kernels on Highway, divided into tasks.
#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

std::unique_ptr<Backend> make_backend(const Machine& machine);

}  // namespace gradcut::backend::cpu
