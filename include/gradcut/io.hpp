// Files. A writer never leaves a file half written. It keeps the mode of a file that it replaces,
// refuses one that is read-only, follows a link, and writes to a pipe or a device. A reader's error
// names the file and the cause.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Writes a program as JSON. Its parameters, buffers and large constants go beside it, in a file of
/// the same name that ends in `.safetensors`. The two files are replaced atomically, as a pair, and
/// a weights file that is not a part of the program at `path` is never replaced. A path that ends
/// in `.onnx` exports the program instead.
void save(const Program& program, const std::string& path);
/// Reads what `save` wrote, and verifies it. Custom ops must have been registered. A path that ends
/// in `.onnx` is imported; `onnx::import_model` has the options for that.
Program load(const std::string& path);

/// Write and read one tensor, as NumPy's `.npy` or ONNX's `.pb`. The path's extension chooses the
/// format.
void save_tensor(const Tensor& tensor, const std::string& path);
Tensor load_tensor(const std::string& path);

/// Whether an `.npz` file is deflated.
enum class Compress : std::uint8_t { no, yes };
/// Write and read named tensors, as `.npz` or `.safetensors`. The path's extension chooses the
/// format. Only `.npz` can be compressed.
void save_tensors(const std::map<std::string, Tensor>& tensors, const std::string& path,
                  Compress compress = Compress::no);
std::map<std::string, Tensor> load_tensors(const std::string& path);

/// Write and read safetensors, whatever the path's extension.
void save_safetensors(const std::map<std::string, Tensor>& tensors, const std::string& path);
std::map<std::string, Tensor> load_safetensors(const std::string& path);

/// Write and read a checkpoint: safetensors with a version and a checksum. Loading refuses a file
/// that is damaged.
void save_checkpoint(std::map<std::string, Tensor> tensors, const std::string& path);
std::map<std::string, Tensor> load_checkpoint(const std::string& path);

/// Writes any bytes atomically, as the other writers do: the file is always the whole old one or
/// the whole new one.
void save_file(std::string_view bytes, const std::string& path);

/// Reads an IDX file, the format of MNIST, whether it is gzipped or not.
Tensor load_idx(const std::string& path);

}  // namespace gradcut
#pragma GCC visibility pop
