// The back end for NVIDIA's GPUs. It generates CUDA source for each step, and gives products to
// cuBLAS.
#pragma once

#include "backend/backend.hpp"
#include "gradcut/options.hpp"

namespace gradcut::backend::cuda {

/// Throws an error that says what is missing: the build's support, the driver, the device or a
/// library.
std::unique_ptr<Backend> make_backend(Device device, const CudaOptions& options);

}  // namespace gradcut::backend::cuda
