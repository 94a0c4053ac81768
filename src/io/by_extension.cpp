// The readers and writers that choose a format by the end of the path.

#include "gradcut/io.hpp"
#include "gradcut/onnx.hpp"
#include "io/files.hpp"
#include "io/npy.hpp"
#include "io/program_format.hpp"
#include "io/zip.hpp"

namespace gradcut {
namespace {

/// True for the first of two formats.
bool is_first(const std::string& path, std::string_view first, std::string_view second) {
  const std::string extension = io::extension_of(path);
  if (extension != first && extension != second)
    fail("cannot tell the format of {}: its name must end in {} or {}", path, first, second);
  return extension == first;
}

constexpr std::string_view npy_suffix = ".npy";

std::map<std::string, Tensor> read_npz(const std::string& path) {
  std::map<std::string, Tensor> tensors;
  io::for_each_npz_array(path, [&](const std::string& name, std::string_view bytes) {
    tensors[name] = io::parse_npy(bytes);
  });
  return tensors;
}

}  // namespace

void save(const Program& program, const std::string& path) {
  if (io::extension_of(path) == ".onnx") {
    onnx::write_model(onnx::export_program(program), path);
  } else {
    io::save_json(program, path);
  }
}

Program load(const std::string& path) {
  if (io::extension_of(path) != ".onnx") return io::load_json(path);
  const onnx::Model model = onnx::read_model(path);
  return io::reading(path, [&] { return onnx::import_model(model).program; });
}

void save_file(std::string_view bytes, const std::string& path) {
  io::OutputFile file(path);
  file.write(bytes);
  file.commit();
}

void save_tensor(const Tensor& tensor, const std::string& path) {
  if (!is_first(path, npy_suffix, ".pb")) {
    onnx::write_tensor(onnx::make_tensor("", tensor), path);
    return;
  }
  save_file(io::to_npy(tensor), path);
}

Tensor load_tensor(const std::string& path) {
  if (!is_first(path, npy_suffix, ".pb")) {
    const onnx::StoredTensor stored = onnx::read_tensor(path);
    return io::reading(path, [&] { return onnx::to_tensor(stored); });
  }
  return io::reading(path, [&] {
    io::InputFile file(path);
    return io::parse_npy({file.map().get(), file.size()});
  });
}

void save_tensors(const std::map<std::string, Tensor>& tensors, const std::string& path,
                  Compress compress) {
  if (!is_first(path, ".npz", ".safetensors")) {
    save_safetensors(tensors, path);
    return;
  }
  io::ZipWriter archive(path, compress == Compress::yes);
  for (const auto& [name, tensor] : tensors) {
    try {
      archive.add(name + std::string(npy_suffix), io::to_npy(tensor));
    } catch (const Error& error) {
      fail("cannot save {} in {}: {}", printable(name), path, error.what());
    }
  }
  archive.commit();
}

std::map<std::string, Tensor> load_tensors(const std::string& path) {
  return is_first(path, ".npz", ".safetensors") ? io::reading(path, [&] { return read_npz(path); })
                                                : load_safetensors(path);
}

}  // namespace gradcut
