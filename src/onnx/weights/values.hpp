// What the elements of an initialiser say about it.
#pragma once

#include "gradcut/tensor.hpp"

namespace gradcut::onnx {

/// Whether a tensor of this dtype can be a parameter.
bool is_trainable(DType dtype);

/// Whether it holds one number throughout, or two at most.
bool is_uniform(const Tensor& tensor);
bool has_few_values(const Tensor& tensor);
bool is_filled_with(const Tensor& tensor, double number);
/// Whether it holds zeros and ones, or at most two numbers of which one is huge.
bool is_mask(const Tensor& tensor);
/// Whether it holds the sines or cosines of positions, or the frequencies that such tables use.
bool is_position_table(const Tensor& tensor);

}  // namespace gradcut::onnx
