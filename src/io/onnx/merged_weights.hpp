// An exporter may merge equal initialisers without leaving an Identity behind. That befalls the
// norms and biases of a new model, which are all zeros or all ones.
#pragma once

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

/// Has each use of such a vector but the first read an Identity of it, named `<name>#2` and so on.
Model with_merged_weights_apart(Model model);

}  // namespace gradcut::onnx
