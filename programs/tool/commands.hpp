// The commands of the tool. Each prints to standard output, and throws for bad input.
#pragma once

#include <string>

#include "gradcut/options.hpp"

namespace tool {

/// `part` is forward, joint or backward, or empty for the program as it is in the file.
void dump(const std::string& path, const std::string& part);

struct BenchRequest {
  std::string workload;
  double seconds = 2;
  bool json = false;
  bool plan = false;
  gradcut::Options options;
};
void bench(const BenchRequest& request);

}  // namespace tool
