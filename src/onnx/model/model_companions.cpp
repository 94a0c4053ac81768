// Finds the data files that belong to a model. The extension of its path tells the format.
#include "formats/files/files.hpp"
#include "formats/program_format.hpp"
#include "gradcut/detail/files.hpp"
#include "onnx/model/model_files.hpp"

namespace gradcut {
namespace {

formats::PairFormat format_of(const std::string& path) {
  const std::string extension = formats::extension_of(path);
  if (extension == ".pb") return {onnx::data_path, onnx::data_files_of_tensor, true};
  return extension == ".onnx" ? onnx::model_pair : formats::program_pair;
}

}  // namespace

std::vector<std::string> detail::data_files_of(const std::string& path) {
  return formats::files_used_by(path, format_of(path));
}

std::string detail::companion_path(const std::string& path) {
  return formats::companion_path(path, format_of(path));
}

void detail::check_companion(const std::string& path) {
  formats::FilePair(path, format_of(path)).check_companion();
}

}  // namespace gradcut
