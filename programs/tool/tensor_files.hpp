// The tool's IN, SEEDS and OUT: a file of named tensors, or a folder of numbered ones.
#pragma once

#include "tool/model.hpp"

namespace tool {

/// A folder has `input_N.pb` for the Nth of `names`, unless it has another of them as its own name.
/// None is read if a name is empty.
Tensors read_inputs(const std::string& path, const std::vector<std::string>& names);

/// Throws unless `write_outputs` knows the format.
void check_output_path(const std::string& path);
/// The files in existing folders that `write_outputs` would write for so many tensors.
std::vector<std::string> output_files(const std::string& path, std::size_t count);
/// A path that ends in `/` gets `output_N.pb`.
void write_outputs(const std::vector<std::pair<std::string, gradcut::Tensor>>& tensors,
                   const std::string& path);

}  // namespace tool
