// What the tool and the datasets need to know about files. It is no part of the API.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradcut/tensor.hpp"

#pragma GCC visibility push(default)
namespace gradcut::detail {

/// The absolute path with all links followed. The file need not exist.
std::string real_path(const std::string& path);
/// Whether a writer writes into the file in place, and does not replace it. That holds for a pipe,
/// a device, or an open descriptor such as `/dev/stdout`.
bool is_stream(const std::string& path);
/// Throws the error that a writer would give for a folder, a read-only file, or a file whose folder
/// is missing or read-only.
void check_writable(const std::string& path);

/// The files in which a model or a `.pb` tensor keeps its data. The list is empty if the file
/// cannot be read.
std::vector<std::string> data_files_of(const std::string& path);
/// The file in which a model that is saved at this path would keep its tensors.
std::string companion_path(const std::string& path);
/// Throws the error that saving a model would give if it may not write its companion file.
void check_companion(const std::string& path);

bool is_onnx_path(const std::string& path);
/// A file in a folder of ONNX's test data, such as `input_0.pb`.
std::string numbered_file(const std::string& folder, std::string_view kind, std::size_t number);

/// All files that a job reads and writes. Empty paths are ignored.
struct JobFiles {
  /// The model that the job reads. Its external data or its weights file count too.
  std::string model = {};
  /// Other files that the job reads. A folder stands for its `input_N.pb`.
  std::vector<std::string> inputs = {};
  /// The model that the job writes. The companion file that may come with it counts too.
  std::string model_output = {};
  /// Other files that the job writes.
  std::vector<std::string> outputs = {};
  /// Whether `model_output` may be the model that is read.
  bool may_replace_model = false;
};
/// Throws if an output is an input or another output, by any name, or cannot be written. A job
/// calls it before its work starts.
void guard_files(const JobFiles& files);

/// Copies rows of a contiguous tensor on the host, one after another. If the tensor lies in a
/// mapped file that has changed, it throws an error that names the file.
void gather_rows(const Tensor& tensor, std::span<const std::int64_t> rows, std::byte* to);
/// Like `Tensor::contiguous`, but throws an error that names the file if the tensor lies in a
/// mapped file that has changed.
Tensor contiguous_on_host(const Tensor& tensor);

}  // namespace gradcut::detail
#pragma GCC visibility pop
