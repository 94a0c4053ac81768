// The benchmark workloads, built through the public API as a user would.
#pragma once

#include <string>
#include <vector>

#include "gradcut/program.hpp"

namespace tool {

struct Workload {
  /// The forward program, whose output is `loss`.
  gradcut::Program program;
  /// One fixed batch of random data.
  std::vector<gradcut::Tensor> batch;
};

std::vector<std::string> workload_names();
Workload make_workload(const std::string& name);

}  // namespace tool
