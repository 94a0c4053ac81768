// NumPy's format for one array: a magic string, a Python dict as the header, then the elements.
#pragma once

#include <string>
#include <string_view>

#include "gradcut/tensor.hpp"

namespace gradcut::io {

/// Where it can, the tensor stays in `file`, if that is given and holds the bytes.
Tensor parse_npy(std::string_view bytes, const std::shared_ptr<const char>& file = nullptr);
std::string to_npy(const Tensor& tensor);

}  // namespace gradcut::io
