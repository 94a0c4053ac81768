// Keeps a job from writing over a file that it reads.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>

#include "base/fail.hpp"
#include "base/os/files.hpp"
#include "formats/files/files.hpp"
#include "gradcut/detail/files.hpp"

namespace gradcut::detail {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

/// A key that is equal for all names of one file, even of one that does not exist yet. It is empty
/// for a pipe or a device, which holds nothing that could be written over.
std::string identity_of(const std::string& path) {
  const std::optional<os::FileStatus> status = os::status_of(path);
  if (!status) return real_path(path);
  return status->is_regular ? fmt::format("{}:{}", status->device, status->inode) : "";
}

/// The files that a job uses, and what for.
class Uses {
 public:
  void add(const std::string& path, const std::string& use) {
    if (!path.empty()) uses_.emplace(identity_of(path), use);
  }

  /// Adds an output, which must have no other use. If it is a model's companion, `model` names that
  /// model.
  void add_output(const std::string& path, const std::string& model = "") {
    const std::string identity = identity_of(path);
    if (identity.empty()) return;
    const std::string own =
        model.empty() ? "also the output " + path : "a part of the output " + model;
    if (const auto [found, is_new] = uses_.emplace(identity, own); !is_new) {
      fail("{} is {}, and would be written over{}", path, found->second,
           model.empty() ? "" : " by the tensors of " + model);
    }
  }

 private:
  std::map<std::string, std::string> uses_;
};

void add_input(Uses& uses, const std::string& input) {
  uses.add(input, "the data");
  if (std::error_code ignored; !fs::is_directory(input, ignored)) return;
  for (std::size_t i = 0; fs::exists(numbered_file(input, "input", i)); ++i) {
    const std::string file = numbered_file(input, "input", i);
    uses.add(file, "the data");
    for (const std::string& part : data_files_of(file))
      uses.add(part, "a part of the data " + file);
  }
}

/// An ONNX file has a companion if its source had external data, or if it would pass 2 GB.
bool may_bring_companion(const JobFiles& files, const Paths& model_parts) {
  if (!is_onnx_path(files.model_output)) return true;
  if (is_onnx_path(files.model) && !model_parts.empty()) return !is_stream(files.model_output);
  std::error_code ignored;
  const std::uintmax_t bytes =
      fs::file_size(model_parts.empty() ? files.model : model_parts[0], ignored);
  return !ignored && bytes > 2'000'000'000;
}

}  // namespace

bool is_onnx_path(const std::string& path) { return formats::extension_of(path) == ".onnx"; }

std::string numbered_file(const std::string& folder, std::string_view kind, std::size_t number) {
  return fs::path(folder) / fmt::format("{}_{}.pb", kind, number);
}

void guard_files(const JobFiles& files) {
  const std::string& saved = files.model_output;
  const auto is_empty = [](const std::string& path) { return path.empty(); };
  if (saved.empty() && std::ranges::all_of(files.outputs, is_empty)) return;

  // A hard link does not count as the model's own name: a save would leave two different models
  // that share one companion.
  const bool replaces_model = files.may_replace_model && !saved.empty() &&
                              is_onnx_path(files.model) == is_onnx_path(saved) &&
                              real_path(files.model) == real_path(saved);
  const Paths model_parts = data_files_of(files.model);
  Uses uses;
  const auto add_model = [&] {
    uses.add(files.model, "the model");
    for (const std::string& part : model_parts)
      uses.add(part, "a part of the model " + files.model);
  };
  for (const std::string& input : files.inputs) add_input(uses, input);
  if (!replaces_model) add_model();

  if (!saved.empty()) {
    uses.add_output(saved);
    check_writable(saved);
    const std::string companion = companion_path(saved);
    const bool is_written = may_bring_companion(files, model_parts);
    // A model that needs no companion removes the one of the model that it replaces.
    if (is_written || std::ranges::count(data_files_of(saved), real_path(companion)) > 0)
      uses.add_output(companion, saved);
    if (is_written) check_companion(saved);
  }
  if (replaces_model) add_model();
  for (const std::string& output : files.outputs) {
    if (output.empty()) continue;
    uses.add_output(output);
    check_writable(output);
  }
}

}  // namespace gradcut::detail
