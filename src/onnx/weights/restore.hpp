// Restores the parameters that the dynamo exporter's optimiser has removed.
#pragma once

#include <set>

#include "gradcut/onnx/model.hpp"

namespace gradcut::onnx {

/// Adds each bias that was dropped for being zeros, and each parameter, such as a class token, that
/// was repeated for the rows of the batch. It returns the names of the new initialisers.
std::vector<std::string> restore_parameters(Model& model);

/// The names that a graph or one of its subgraphs defines.
std::set<std::string> value_names(const Graph& graph);

}  // namespace gradcut::onnx
