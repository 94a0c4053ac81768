// Heuristics that tell what an initialiser is from its elements.
#pragma once

#include "gradcut/tensor.hpp"

namespace gradcut::onnx {

/// Whether a tensor of this dtype can be a parameter.
bool is_trainable(DType dtype);

/// These tell whether a tensor holds one distinct value, at most two, or only `number`.
bool is_uniform(const Tensor& tensor);
bool has_few_values(const Tensor& tensor);
bool is_filled_with(const Tensor& tensor, double number);
/// Whether a tensor holds only zeros and ones, or at most two values of which one is huge.
bool is_mask(const Tensor& tensor);
/// Whether a tensor holds the sines or cosines of positions, or the frequencies of such a table.
bool is_position_table(const Tensor& tensor);

}  // namespace gradcut::onnx
