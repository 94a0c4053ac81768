// Once the dynamo exporter has merged equal parameters, it also merges the nodes that have the same
// inputs then. So of two equal layers that read one value, only the first is in the file.
#pragma once

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

/// Copies such nodes for each module that has lost them. A copy still reads the merged
/// initialisers, but records whose parameters those stand for. It returns the parameters of the
/// modules for which the file does not say enough.
std::vector<std::string> restore_branches(Model& model);

}  // namespace gradcut::onnx
