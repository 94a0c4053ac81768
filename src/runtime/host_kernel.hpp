// A plain kernel in a plan for a GPU. Its operands are copied to the host, and its results back.
#pragma once

#include "backend/backend.hpp"

namespace gradcut::runtime {

std::unique_ptr<backend::Kernel> make_host_kernel(const backend::StepView& step,
                                                  std::shared_ptr<Queue> queue);

}  // namespace gradcut::runtime
