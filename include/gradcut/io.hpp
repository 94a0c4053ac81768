// Files. A writer never leaves a file half written, and a reader's error names the file and the
// cause.
#pragma once

#include <map>
#include <string>

#include "gradcut/program.hpp"

namespace gradcut {

/// Writes a program as JSON. Its parameters, buffers and large constants go beside it, in a file of
/// the same name that ends in `.safetensors`.
void save(const Program& program, const std::string& path);
/// Reads what `save` wrote, and verifies it. Custom ops must have been registered.
Program load(const std::string& path);

void save_safetensors(const std::map<std::string, Tensor>& tensors, const std::string& path);
std::map<std::string, Tensor> load_safetensors(const std::string& path);

/// Reads an IDX file, the format of MNIST, whether it is gzipped or not.
Tensor load_idx(const std::string& path);

}  // namespace gradcut
