// After the dynamo exporter has merged equal parameters, it also merges the nodes that now have the
// same inputs. So of two equal layers that read one value, only the first is in the file.
#pragma once

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

/// Copies the merged nodes back for each module that has lost them. A copy still reads the merged
/// initialisers, but records which parameters they stand for. Returns the parameters of the modules
/// that the file does not say enough to restore.
std::vector<std::string> restore_branches(Model& model);

}  // namespace gradcut::onnx
