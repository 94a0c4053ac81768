// What the importer finds out about a model before it emits any op.
#pragma once

#include <map>
#include <set>

#include "gradcut/onnx.hpp"

namespace gradcut::onnx {

using NodeList = std::vector<const Node*>;

/// The nodes that these values need, in an order in which they can run: the file's, if that is one.
NodeList needed_nodes(const std::vector<Node>& nodes, const std::vector<std::string>& wanted);
std::vector<std::string> names_of(const std::vector<ValueInfo>& values);

/// The version of the standard operators; 0 if there is none.
std::int64_t standard_opset(const std::vector<Opset>& opsets);
/// Null unless the node calls a function of the model.
const LocalFunction* function_for(const Model& model, const Node& node);

/// For a model that is past a limit.
[[noreturn]] void refuse_depth();
[[noreturn]] void refuse_size();

/// Throws one error for all operators that cannot be imported, in subgraphs and functions too. It
/// also refuses a model that would expand past the limits.
void refuse_unsupported(const Model& model, const NodeList& nodes);

/// As in `encoder.layer.0.attention`, from what exporters put into a node's name or metadata.
std::string module_path(const Node& node);

}  // namespace gradcut::onnx
