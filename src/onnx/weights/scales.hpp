// Finds the scales of quantised products, including those that plain arithmetic applies.
#pragma once

#include "onnx/import/preflight.hpp"

namespace gradcut::onnx {

/// The values that are scales or zero points of quantised numbers, and the values that they are
/// computed from.
std::set<std::string> quantisation_scales(const Model& model, const NodeList& nodes);

}  // namespace gradcut::onnx
