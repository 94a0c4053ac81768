// The module paths of weights, and the patterns that choose weights. It is no part of the API.
//
// An exporter may name a weight `onnx::MatMul_71`. A program keeps its module paths, such as
// `encoder.query.weight`, in its metadata. A weight that several modules share has several.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut::detail {

/// A weight's key in the metadata is this prefix and the weight's name. The text has one path on
/// each line.
inline constexpr std::string_view weight_path_key = "gradcut.path.";

/// The module paths of a parameter or buffer, other than its name.
std::vector<std::string> weight_paths(const Program& program, const std::string& name);
/// Adds the paths that the weight does not have yet.
void add_weight_paths(Program& program, const std::string& name,
                      const std::vector<std::string>& paths);

/// Whether a pattern fits the name, one of the paths, or a module that encloses either. In a
/// pattern, `*` stands for anything.
bool fits_weight(const std::vector<std::string>& patterns, const std::string& name,
                 const std::vector<std::string>& paths);
/// The names of the parameters that a pattern fits. It throws for a pattern that fits none.
std::vector<std::string> parameters_matching(const Program& program,
                                             const std::vector<std::string>& patterns);

/// Describes a weight for a message, as in `encoder.query.weight (onnx::MatMul_71)`.
std::string weight_label(const std::string& name, const std::vector<std::string>& paths);

}  // namespace gradcut::detail
#pragma GCC visibility pop
