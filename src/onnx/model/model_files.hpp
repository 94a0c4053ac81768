// Where ONNX files keep their external data.
#pragma once

#include <string>
#include <vector>

#include "formats/files/file_pair.hpp"

namespace gradcut::onnx {

/// Where `write_model` puts external data.
std::string data_path(const std::string& model_path);
/// These return the data files that a model or a tensor file refers to, whether or not they exist.
std::vector<std::string> data_files_of_model(const std::string& path);
std::vector<std::string> data_files_of_tensor(const std::string& path);

inline constexpr formats::PairFormat model_pair{data_path, data_files_of_model, true};

}  // namespace gradcut::onnx
