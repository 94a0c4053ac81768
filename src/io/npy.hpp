// NumPy's format for one array: a magic string, a Python dict as the header, then the elements.
#pragma once

#include <string>
#include <string_view>

#include "gradcut/tensor.hpp"

namespace gradcut::io {

Tensor parse_npy(std::string_view bytes);
std::string to_npy(const Tensor& tensor);

}  // namespace gradcut::io
