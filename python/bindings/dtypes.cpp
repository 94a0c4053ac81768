// Dtypes, and their names in NumPy, PyTorch and JAX.
#include <algorithm>

#include "common.hpp"

namespace bindings {
namespace {

constexpr auto array_names = std::to_array<std::pair<std::string_view, gc::DType>>({
    {"bool", gc::boolean},
    {"uint8", gc::u8},
    {"uint16", gc::u16},
    {"uint32", gc::u32},
    {"uint64", gc::u64},
    {"int8", gc::i8},
    {"int16", gc::i16},
    {"int32", gc::i32},
    {"int64", gc::i64},
    {"float16", gc::f16},
    {"bfloat16", gc::bf16},
    {"float32", gc::f32},
    {"float64", gc::f64},
    {"float8_e4m3fn", gc::f8e4m3fn},
    {"float8_e4m3fnuz", gc::f8e4m3fnuz},
    {"float8_e5m2", gc::f8e5m2},
    {"float8_e5m2fnuz", gc::f8e5m2fnuz},
    {"float8_e8m0fnu", gc::f8e8m0},
    // Python's own types, as NumPy reads them.
    {"int", gc::i64},
    {"float", gc::f64},
});

/// The name of a NumPy dtype, of a scalar type, or of a dtype of PyTorch's, which prints as
/// `torch.float32`. Our own short names are left out, since NumPy's `i8` has 64 bits.
std::string dtype_name(nb::handle object) {
  if (object.is_type()) return nb::cast<std::string>(object.attr("__name__"));
  const std::string text = nb::str(object).c_str();
  return text.substr(text.rfind('.') + 1);
}

}  // namespace

std::optional<gc::DType> dtype_from(nb::handle object) {
  if (gc::DType own{}; nb::try_cast(object, own, false)) return own;
  const std::string name = dtype_name(object);
  const auto* const found =
      std::ranges::find_if(array_names, [&](const auto& entry) { return entry.first == name; });
  return found == array_names.end() ? std::nullopt : std::optional(found->second);
}

void bind_dtypes(nb::module_& module) {
  nb::enum_<gc::DType> dtypes(
      module, "DType",
      "The type of a tensor's elements. Wherever one is asked for, the "
      "dtype of NumPy, PyTorch or JAX will do, or a name such as 'float32'.");
  for (int number = 0; number <= static_cast<int>(gc::i2); ++number) {
    const auto dtype = static_cast<gc::DType>(number);
    dtypes.value(dtype == gc::boolean ? "boolean" : to_string(dtype).c_str(), dtype);
  }
  dtypes.export_values();
  dtypes.def(
      "__eq__", [](gc::DType self, nb::handle other) { return dtype_from(other) == self; },
      "other"_a.none());
  dtypes.def("__repr__", [](nb::handle self) { return nb::str("gradcut.") + self.attr("name"); });
  dtypes.def_prop_ro(
      "dtype",
      [](gc::DType self) {
        const auto* const found = std::ranges::find_if(
            array_names, [&](const auto& entry) { return entry.second == self; });
        if (found == array_names.end())
          throw nb::attribute_error(("NumPy has no " + to_string(self)).c_str());
        return nb::module_::import_("numpy").attr("dtype")(found->first);
      },
      nb::sig("def dtype(self) -> typing.Any"),
      "NumPy's dtype. Because of it, NumPy takes a DType as `dtype=`.");
  module.def(
      "is_float", [](DTypeArg dtype) { return gc::is_float(dtype); }, "dtype"_a,
      "Whether a dtype is a floating-point one.");
}

}  // namespace bindings
