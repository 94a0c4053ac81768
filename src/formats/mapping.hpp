// The readers that can leave their tensors in the file.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "gradcut/tensor.hpp"

namespace gradcut::formats {

/// The size from which a file is mapped. A smaller file is read into memory, where it is safe from
/// any change and quicker to use.
inline constexpr std::size_t least_mapped_bytes = 16 << 20;

// The errors of these readers give only the cause, and the caller adds the path.
std::map<std::string, Tensor> read_safetensors(const std::string& path, bool maps);
Tensor read_idx(const std::string& path, bool maps);

}  // namespace gradcut::formats
