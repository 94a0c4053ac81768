// Writing safetensors into a file that the caller commits.
#pragma once

#include <map>
#include <string>

#include "formats/files/output_file.hpp"
#include "gradcut/tensor.hpp"

namespace gradcut::formats {

void write_safetensors(const std::map<std::string, Tensor>& tensors, OutputFile& file);

}  // namespace gradcut::formats
