// Programs and tensors in files.
#include "common.hpp"
#include "interruptible.hpp"

namespace bindings {
namespace {

using Names = std::vector<std::string>;
using Dims = std::map<std::string, std::int64_t>;

bool is_onnx(const Path& path) {
  return path.extension() == ".onnx" || path.extension() == ".ONNX";
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def(
      "load",
      [](const Path& path, const Names& train, const Names& freeze, const Names& outputs,
         const Dims& dims, const std::map<std::string, Array>& examples, bool training, bool tie,
         bool untie, bool recognise, bool free_batch, std::optional<DTypeArg> floats) {
        const gc::onnx::ImportOptions options{train,
                                              freeze,
                                              training,
                                              tie,
                                              untie,
                                              recognise,
                                              free_batch,
                                              outputs,
                                              dims,
                                              tensors_of(examples),
                                              std::optional<gc::DType>(floats)};
        const bool has_options =
            train.size() + freeze.size() + outputs.size() + dims.size() + examples.size() > 0 ||
            training || !tie || !untie || !recognise || free_batch || floats;
        if (!is_onnx(path) && has_options)
          throw gc::Error(path.string() + " is not an .onnx file, so it takes no options");
        Interruptible running;
        return is_onnx(path) ? gc::onnx::import_model(gc::onnx::read_model(path), options).program
                             : gc::load(path);
      },
      "path"_a, nb::kw_only(), "train"_a = Names(), "freeze"_a = Names(), "outputs"_a = Names(),
      "dims"_a = nb::dict(), "examples"_a = nb::dict(), "training"_a = false, "tie"_a = true,
      "untie"_a = true, "recognise"_a = true, "free_batch"_a = false, "floats"_a = nb::none(),
      "Imports an .onnx file, or reads a program that `save` wrote as JSON.");
  module.def(
      "save",
      [](const gc::Program& program, const Path& path, const std::optional<Path>& like) {
        if (!like) {
          gc::save(program, path);
          return;
        }
        if (!is_onnx(path))
          throw gc::Error("with `like`, the path must end in .onnx: " + path.string());
        gc::onnx::Model model = gc::onnx::read_model(*like);
        gc::onnx::store_weights(program, model);
        gc::onnx::write_model(model, path);
      },
      "program"_a, "path"_a, nb::kw_only(), "like"_a = nb::none(),
      "Writes ONNX or JSON, by the end of the path. With `like`, the file that it was imported "
      "from, that graph gets the new weights.");
  module.def(
      "load_tensors", [](const Path& path) { return gc::load_tensors(path); }, "path"_a,
      "Reads the named tensors of an .npz or a .safetensors file.");
  module.def(
      "save_tensors",
      [](const std::map<std::string, Array>& tensors, const Path& path) {
        gc::save_tensors(tensors_of(tensors), path);
      },
      "tensors"_a, "path"_a,
      "Writes named arrays as .npz or .safetensors, by the end of the path.");
}

}  // namespace bindings
