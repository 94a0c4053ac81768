// What the ONNX code knows of stored tensors beyond the public interface.
#pragma once

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

inline constexpr std::int32_t string_code = 8;

/// Our name for a dtype, or ONNX's for what we lack.
std::string element_name(std::int32_t code);
/// Throws for what we lack.
DType require_dtype(std::int32_t code);
/// Leaves the name, the type and the rest.
void clear_elements(StoredTensor& tensor);

}  // namespace gradcut::onnx
