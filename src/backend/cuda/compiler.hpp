// Compiles CUDA source into an image that the driver loads, with NVRTC and a disk cache.
#pragma once

#include <string>

namespace gradcut::backend::cuda {

/// Machine code for `sm_<architecture>`, or PTX if the GPU is newer than NVRTC.
std::string compile(const std::string& source, int architecture);

/// What every generated source starts with.
extern const char* const prelude;

}  // namespace gradcut::backend::cuda
