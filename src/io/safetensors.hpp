// Writing safetensors into a file that the caller commits.
#pragma once

#include <map>
#include <string>

#include "gradcut/tensor.hpp"
#include "io/output_file.hpp"

namespace gradcut::io {

void write_safetensors(const std::map<std::string, Tensor>& tensors, OutputFile& file);

}  // namespace gradcut::io
