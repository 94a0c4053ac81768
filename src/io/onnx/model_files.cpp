// Models on the disk, with their external data.

#include <charconv>
#include <filesystem>
#include <map>

#include "base/arithmetic.hpp"
#include "base/storage.hpp"
#include "io/files.hpp"
#include "io/onnx/tensors.hpp"
#include "io/onnx/walk.hpp"
#include "io/onnx/wire.hpp"

namespace gradcut::onnx {
namespace {

namespace fs = std::filesystem;

Bytes mapped(const std::string& path) {
  io::InputFile file(path);
  const std::shared_ptr<const char> memory = file.map();
  return {memory, {memory.get(), file.size()}};
}

/// Finds the data of one file's tensors, and maps each data file once.
class ExternalFiles {
 public:
  explicit ExternalFiles(const std::string& model_path) : model_(fs::absolute(model_path)) {}

  void resolve(StoredTensor& tensor) {
    if (tensor.external.empty()) return;
    std::map<std::string, std::string> keys;
    for (const Property& property : tensor.external) keys[property.key] = property.value;
    try {
      const std::size_t offset = number(keys, "offset").value_or(0);
      std::optional<std::size_t> length = number(keys, "length");
      if (const std::optional<DType> dtype = dtype_for(tensor.element); dtype && !length)
        length = packed_byte_count(*dtype, Sizes(tensor.dims));
      Bytes bytes = length == 0 ? Bytes{} : file(keys["location"]);
      if (length != 0 &&
          (offset > bytes.view.size() || length.value_or(0) > bytes.view.size() - offset)) {
        fail("the file is truncated: it has {} bytes, but needs {} from byte {}", bytes.view.size(),
             length.value_or(0), offset);
      }
      bytes.view =
          bytes.view.substr(length == 0 ? 0 : offset, length.value_or(std::string_view::npos));
      tensor.raw = std::move(bytes);
    } catch (const Error& error) {
      fail("the tensor {} has its data in {}: {}", printable(tensor.name),
           printable(keys["location"]), error.what());
    }
  }

 private:
  static std::optional<std::size_t> number(const std::map<std::string, std::string>& keys,
                                           const std::string& key) {
    const auto found = keys.find(key);
    if (found == keys.end()) return std::nullopt;
    const std::string& text = found->second;
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
      fail("its {} is {}, which is no count of bytes", key, printable(text));
    return value;
  }

  static bool lies_in(const fs::path& file, const fs::path& folder) {
    return !folder.empty() && *file.lexically_relative(folder).begin() != "..";
  }

  const Bytes& file(const std::string& location) {
    if (const auto known = files_.find(location); known != files_.end()) return known->second;
    const fs::path relative = fs::path(location).lexically_normal();
    const auto refuse = [] { fail("external data must lie within the model's folder"); };
    if (location.empty() || location.find('\0') != std::string::npos || relative.is_absolute() ||
        *relative.begin() == "..")
      refuse();
    std::error_code error;
    const fs::path real = fs::canonical(model_.parent_path() / relative, error);
    if (error) fail("{}; copy it beside the model", error.message());
    // Where the model is itself a link, as in a download cache, the folder that it points into
    // counts too.
    if (!lies_in(real, fs::canonical(model_.parent_path(), error)) &&
        !lies_in(real, fs::canonical(model_, error).parent_path()))
      refuse();
    return files_[location] = mapped(real);
  }

  fs::path model_;
  std::map<std::string, Bytes> files_;
};

std::size_t bytes_in(const StoredTensor& tensor) {
  if (tensor.raw) return tensor.raw->view.size();
  return sizeof(float) * (tensor.floats.size() + tensor.int32s.size()) +
         sizeof(double) * (tensor.doubles.size() + tensor.int64s.size() + tensor.uint64s.size());
}

bool wants_external_data(const Model& model) {
  constexpr std::size_t most_inline = INT32_MAX - (64 << 20);  // the graph needs room too
  std::size_t total = 0;
  bool was_external = false;
  walk(model, [&](const StoredTensor& tensor) {
    total += bytes_in(tensor);
    was_external |= !tensor.external.empty();
  });
  return was_external || total > most_inline;
}

/// Writes the larger tensors to a file of their own, and leaves references in their place.
void move_out(Model& model, const std::string& path, std::optional<io::OutputFile>& file) {
  constexpr std::size_t least_bytes = 1024;
  constexpr std::size_t page = 4096;
  std::size_t offset = 0;
  walk(model, [&](StoredTensor& tensor) {
    if (bytes_in(tensor) < least_bytes || (!tensor.raw && !dtype_for(tensor.element))) return;
    if (!file) file.emplace(path);
    const std::string typed = tensor.raw ? "" : to_bytes(to_tensor(tensor));
    const std::string_view bytes = tensor.raw ? tensor.raw->view : typed;
    file->write(std::string(round_up(offset, page) - offset, '\0'));
    offset = round_up(offset, page);
    file->write(bytes);
    tensor.external = {{"location", fs::path(path).filename()},
                       {"offset", std::to_string(offset)},
                       {"length", std::to_string(bytes.size())}};
    offset += bytes.size();
    clear_elements(tensor);
  });
}

}  // namespace

Model read_model(const std::string& path) {
  return io::reading(path, [&] {
    Model model = parse_model(mapped(path));
    if (model.graph.outputs.empty() && model.graph.nodes.empty())
      fail("it is not an ONNX model, or is truncated: it has no graph");
    if (model.opsets.empty() && model.ir_version >= 3)
      fail("the file is truncated or damaged: it names no opset");
    ExternalFiles files(path);
    walk(model, [&](StoredTensor& tensor) { files.resolve(tensor); });
    return model;
  });
}

StoredTensor read_tensor(const std::string& path) {
  return io::reading(path, [&] {
    StoredTensor tensor = parse_tensor(mapped(path));
    ExternalFiles(path).resolve(tensor);
    return tensor;
  });
}

void write_tensor(const StoredTensor& tensor, const std::string& path) {
  StoredTensor whole = tensor;
  if (whole.raw) whole.external.clear();
  io::OutputFile file(path);
  file.write(serialise(whole));
  file.commit();
}

void write_model(const Model& model, const std::string& path, ExternalData external) {
  const bool has_data_file = external == ExternalData::automatic ? wants_external_data(model)
                                                                 : external == ExternalData::always;
  Model copy = model;
  walk(copy, [](StoredTensor& tensor) {
    if (tensor.raw) tensor.external.clear();
  });
  std::optional<io::OutputFile> data;
  if (has_data_file) move_out(copy, path + ".data", data);
  // Both files are complete on the disk before either replaces an old one.
  io::OutputFile file(path);
  try {
    file.write(serialise(copy));
  } catch (const Error& error) {
    fail("cannot save {}: {}", path, error.what());
  }
  file.finish();
  if (data) data->commit();
  file.commit();
}

void strip_doc_strings(Model& model) {
  walk(model, [](auto& part) {
    if constexpr (requires { part.doc; }) part.doc.clear();
  });
}

}  // namespace gradcut::onnx
