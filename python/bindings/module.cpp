// The module `gradcut._core`, and the conversions that are not of tensors.
#include "common.hpp"
#include "gradcut/detail/location.hpp"
#include "gradcut/gradcut.h"

namespace bindings {
namespace {

/// Returns the file and line of the Python caller, if this thread holds the GIL.
std::string python_location() {
  PyFrameObject* const frame = PyGILState_Check() != 0 ? PyEval_GetFrame() : nullptr;
  if (frame == nullptr) return "";
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  Path file;
  if (!nb::try_cast(code.attr("co_filename"), file)) return "";
  return file.filename().string() + ":" + std::to_string(PyFrame_GetLineNumber(frame));
}

}  // namespace

std::optional<gc::Dim> dim_from(nb::handle object) {
  if (nb::isinstance<gc::Dim>(object)) return nb::cast<gc::Dim>(object);
  if (nb::isinstance<nb::str>(object)) return gc::Dim(nb::cast<std::string>(object));
  std::int64_t size = 0;
  if (PyBool_Check(object.ptr()) || PyIndex_Check(object.ptr()) == 0 || !nb::try_cast(object, size))
    return std::nullopt;
  return size;
}

std::optional<gc::Operand::Content> term_from(nb::handle object) {
  if (nb::isinstance<gc::Value>(object)) return nb::cast<gc::Value>(object);
  if (nb::isinstance<gc::Dim>(object)) return nb::cast<gc::Dim>(object);
  if (PyBool_Check(object.ptr())) return nb::cast<bool>(object);
  // An array is not taken for a number, even one of one element: it must be made a constant.
  if (nb::hasattr(object, "__dlpack__")) return std::nullopt;
  if (PyIndex_Check(object.ptr()) != 0) return nb::cast<std::int64_t>(object);
  double number = 0;
  return nb::try_cast(object, number) ? std::optional<gc::Operand::Content>(number) : std::nullopt;
}

gc::Shape shape_of(const std::vector<Size>& sizes) {
  gc::Shape shape;
  for (const Size& size : sizes) shape.push_back(size.dim);
  return shape;
}

gc::Ints ints_of(const std::optional<Axes>& axes) {
  if (!axes) return {};
  const auto* const one = std::get_if<std::int64_t>(&*axes);
  return one != nullptr ? gc::Ints{*one} : std::get<gc::Ints>(*axes);
}

gc::Options options_of(const std::optional<std::string>& device, int threads,
                       std::optional<std::size_t> memory_budget,
                       std::optional<std::uint64_t> seed) {
  return {.device = device ? gc::Device(*device) : gc::default_device(),
          .threads = threads,
          .memory_budget = memory_budget,
          .seed = seed.value_or(gc::automatic_seed)};
}

gc::Batch tensors_of(const std::map<std::string, Array>& arrays) {
  gc::Batch tensors;
  for (const auto& [name, array] : arrays) tensors[name] = array.tensor;
  return tensors;
}

}  // namespace bindings

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);
  module.attr("__version__") = gradcut_version();
  const nb::exception<gc::Error> error(module, "Error", PyExc_RuntimeError);
  gc::detail::set_location_source(bindings::python_location);
  bindings::bind_tensors(module);
  bindings::bind_values(module);
  bindings::bind_programs(module);
  bindings::bind_ops(module);
  bindings::bind_layers(module);
  bindings::bind_functions(module);
  bindings::bind_training(module);
}
