// ONNX cannot say which initialisers are trained, so what we export says it in its metadata.
#pragma once

#include "gradcut/onnx.hpp"

namespace gradcut::onnx {

/// Trained, frozen or buffer, by name.
using StatedRoles = std::map<std::string, Initialiser::Role>;

Properties to_metadata(const StatedRoles& roles);
StatedRoles stated_roles(const Properties& metadata);

}  // namespace gradcut::onnx
