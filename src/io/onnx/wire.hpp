// The protobuf encoding of ONNX's messages.
#pragma once

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

/// Raw tensor data stay where they lie. These do not look for external data.
Model parse_model(const Bytes& bytes);
StoredTensor parse_tensor(const Bytes& bytes);

std::string serialise(const Model& model);
std::string serialise(const StoredTensor& tensor);

}  // namespace gradcut::onnx
