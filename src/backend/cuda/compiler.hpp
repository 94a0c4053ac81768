// From CUDA source to what the driver loads, through NVRTC and a cache on the disk.
#pragma once

#include <string>

namespace gradcut::backend::cuda {

/// Machine code for `sm_<architecture>`, or PTX if the GPU is newer than NVRTC.
std::string compile(const std::string& source, int architecture);

/// What every generated source starts with.
extern const char* const prelude;

}  // namespace gradcut::backend::cuda
