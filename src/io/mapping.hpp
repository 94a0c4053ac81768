// The readers that can leave their tensors in the file.
#pragma once

#include <map>
#include <string>

#include "gradcut/tensor.hpp"

namespace gradcut::io {

// Their errors give the cause alone.
std::map<std::string, Tensor> read_safetensors(const std::string& path, bool maps);
Tensor read_idx(const std::string& path, bool maps);

}  // namespace gradcut::io
