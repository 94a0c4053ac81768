// Where ONNX files keep their external data.
#pragma once

#include <string>
#include <vector>

#include "formats/files/file_pair.hpp"

namespace gradcut::onnx {

/// Where `write_model` puts external data.
std::string data_path(const std::string& model_path);
/// The files that a file refers to, whether they exist or not.
std::vector<std::string> data_files_of_model(const std::string& path);
std::vector<std::string> data_files_of_tensor(const std::string& path);

inline constexpr formats::PairFormat model_pair{data_path, data_files_of_model, true};

}  // namespace gradcut::onnx
