// The scales of quantised products, where plain arithmetic applies them.
#pragma once

#include "onnx/import/preflight.hpp"

namespace gradcut::onnx {

/// The values that scale quantised numbers or are their zero points, and all that those are
/// computed from.
std::set<std::string> quantisation_scales(const Model& model, const NodeList& nodes);

}  // namespace gradcut::onnx
