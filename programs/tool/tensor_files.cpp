#include "tool/tensor_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

namespace tool {

namespace fs = std::filesystem;
namespace gc = gradcut;

using gc::detail::numbered_file;

Tensors read_inputs(const std::string& path, const std::vector<std::string>& names) {
  if (path.empty()) return {};
  if (!fs::is_directory(path)) return gc::load_tensors(path);
  const auto file = [&](std::size_t number) { return numbered_file(path, "input", number); };
  if (fs::exists(file(names.size())))
    throw gc::Error(
        fmt::format("{} is one too many: the model takes {}", file(names.size()), names.size()));
  Tensors tensors;
  if (std::ranges::count(names, "") > 0) return tensors;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string own = gc::onnx::read_tensor(file(i)).name;
    const std::string& name = std::ranges::count(names, own) > 0 ? own : names[i];
    if (!tensors.emplace(name, gc::load_tensor(file(i))).second)
      throw gc::Error(fmt::format("two files in {} are for the input {}", path, name));
  }
  return tensors;
}

void check_output_path(const std::string& path) {
  if (path.ends_with('/') || fs::path(path).has_extension()) return;
  throw gc::Error(fmt::format(
      "cannot tell the format of {}: it must end in .npz, .safetensors, or / for a folder", path));
}

std::vector<std::string> output_files(const std::string& path, std::size_t count) {
  if (!path.ends_with('/')) return {path};
  // A path such as `new/../old/` leads to an existing folder once `new` has been made.
  const std::string folder = fs::exists(path) ? path : fs::weakly_canonical(path).string();
  std::vector<std::string> files;
  for (std::size_t i = 0; i < count && fs::exists(folder); ++i)
    files.push_back(numbered_file(folder, "output", i));
  return files;
}

void write_outputs(const std::vector<std::pair<std::string, gc::Tensor>>& tensors,
                   const std::string& path) {
  if (!path.ends_with('/')) {
    gc::save_tensors({tensors.begin(), tensors.end()}, path);
    return;
  }
  fs::create_directories(path);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    gc::onnx::write_tensor(gc::onnx::make_tensor(tensors[i].first, tensors[i].second),
                           numbered_file(path, "output", i));
}

}  // namespace tool
