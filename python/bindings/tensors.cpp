// Tensors, which pass in and out by DLPack with no copy.
#include <nanobind/ndarray.h>

#include <algorithm>

#include "common.hpp"

namespace bindings {
namespace {

using Code = nb::dlpack::dtype_code;

struct Kind {
  gc::DType dtype;
  Code code;

  nb::dlpack::dtype in_dlpack() const {
    return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * element_bytes(dtype)),
            1};
  }
};

constexpr auto kinds = std::to_array<Kind>({{gc::f32, Code::Float},
                                            {gc::i64, Code::Int},
                                            {gc::boolean, Code::Bool},
                                            {gc::u8, Code::UInt},
                                            {gc::u16, Code::UInt},
                                            {gc::u32, Code::UInt},
                                            {gc::u64, Code::UInt},
                                            {gc::i8, Code::Int},
                                            {gc::i16, Code::Int},
                                            {gc::i32, Code::Int},
                                            {gc::f16, Code::Float},
                                            {gc::f64, Code::Float},
                                            {gc::bf16, Code::Bfloat},
                                            {gc::f8e4m3fn, Code::Float8_E4M3FN},
                                            {gc::f8e4m3fnuz, Code::Float8_E4M3FNUZ},
                                            {gc::f8e5m2, Code::Float8_E5M2},
                                            {gc::f8e5m2fnuz, Code::Float8_E5M2FNUZ},
                                            {gc::f8e8m0, Code::Float8_E8M0FNU}});

/// The array keeps a loan of the memory, so that tapes and GPUs allow for writes through it.
template <class... Traits>
nb::object array_over(const gc::Tensor& tensor, const Kind& kind) {
  using Loan = std::shared_ptr<void>;
  auto loan = std::make_unique<Loan>(gc::lend(tensor));
  void* const data = loan->get();
  const std::vector<std::size_t> sizes(tensor.sizes().begin(), tensor.sizes().end());
  const nb::capsule owner(loan.release(),
                          [](void* held) noexcept { delete static_cast<Loan*>(held); });
  return nb::ndarray<Traits...>(data, sizes.size(), sizes.data(), owner, tensor.strides().begin(),
                                kind.in_dlpack(), nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

/// Returns an array that shares the tensor's memory. A tensor on a GPU gives a copy on the host,
/// which is read-only since a write to it would be lost.
template <class Framework>
nb::object exported(const gc::Tensor& tensor) {
  const auto* const kind = std::ranges::find(kinds, tensor.dtype(), &Kind::dtype);
  if (kind == kinds.end())
    throw gc::Error("DLPack cannot hold " + to_string(tensor.dtype()) + ": convert it first");
  return tensor.device().kind() == gc::Device::Kind::cuda
             ? array_over<Framework, nb::ro>(tensor.to(gc::Device()), *kind)
             : array_over<Framework>(tensor, *kind);
}

nb::tuple shape_of_tensor(const gc::Tensor& tensor) {
  return nb::tuple(nb::cast(gc::Ints(tensor.sizes().begin(), tensor.sizes().end())));
}

gc::Tensor required_tensor(nb::handle object) {
  gc::Tensor tensor = tensor_from(object);
  if (tensor.defined()) return tensor;
  throw nb::type_error((std::string("expected an array that has DLPack or a buffer, not ") +
                        nb::inst_name(object).c_str())
                           .c_str());
}

void bind_tensor(nb::module_& module) {
  nb::class_<gc::Tensor>(
      module, "Tensor",
      "An array. NumPy, PyTorch and JAX take it with `from_dlpack`, and share its memory.")
      .def(
          "__init__",
          [](gc::Tensor* self, nb::handle array) { new (self) gc::Tensor(required_tensor(array)); },
          "array"_a, "Borrows the memory of an array that is on the host.")
      .def_prop_ro("dtype", &gc::Tensor::dtype)
      .def_prop_ro("shape", shape_of_tensor, nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_prop_ro("device", [](const gc::Tensor& self) { return to_string(self.device()); })
      .def("item", &gc::Tensor::item)
      .def("__float__", &gc::Tensor::item)
      .def("clone", &gc::Tensor::clone)
      .def("to", nb::overload_cast<gc::DType>(&gc::Tensor::to, nb::const_), "dtype"_a)
      .def(
          "to",
          [](const gc::Tensor& self, const std::string& device) {
            return self.to(gc::Device(device));
          },
          "device"_a)
      .def(
          "copy_from",
          [](gc::Tensor& self, nb::handle source) { self.copy_from(required_tensor(source)); },
          "source"_a, "Overwrites the elements.")
      .def("numpy", exported<nb::numpy>, nb::sig("def numpy(self) -> typing.Any"),
           "A view of the same memory.")
      .def(
          "__array__",
          [](const gc::Tensor& self, nb::handle dtype, nb::handle copy) {
            return exported<nb::numpy>(self).attr("__array__")(
                dtype,
                "copy"_a = copy.is_none() || !nb::cast<bool>(copy) ? nb::none() : nb::borrow(copy));
          },
          "dtype"_a.none() = nb::none(), "copy"_a.none() = nb::none(),
          nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                  "typing.Any"))
      .def("__dlpack__",
           [](const gc::Tensor& self, const nb::kwargs& given) {
             nb::dict options = nb::cast<nb::dict>(given.attr("copy")());
             const nb::object copies = options.attr("pop")("copy", nb::none());
             return exported<nb::array_api>(copies.is(nb::bool_(true)) ? self.clone() : self)
                 .attr("__dlpack__")(**options);
           })
      .def("__dlpack_device__",
           [](const gc::Tensor& /*self*/) { return std::pair(nb::device::cpu::value, 0); })
      .def("__repr__", [](const gc::Tensor& self) { return to_string(self); });
}

}  // namespace

gc::Tensor state_from(nb::handle object) {
  gc::Tensor tensor = required_tensor(object);
  nb::ndarray<> writable;
  // JAX does not say that its arrays are read-only.
  const bool is_immutable = nb::hasattr(object, "unsafe_buffer_pointer");
  return nb::isinstance<gc::Tensor>(object) ||
                 (!is_immutable && nb::try_cast(object, writable, false))
             ? tensor
             : tensor.clone();
}

gc::Tensor tensor_from(nb::handle object) {
  if (nb::isinstance<gc::Tensor>(object)) return nb::cast<gc::Tensor>(object);
  const auto array = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(object, *array, false)) return {};
  if (array->device_type() != nb::device::cpu::value)
    throw gc::Error("only arrays in the host's memory can be borrowed");
  const auto* const kind = std::ranges::find(kinds, array->dtype(), &Kind::in_dlpack);
  if (kind == kinds.end()) throw gc::Error("the array's dtype is not one of gradcut's");
  return gc::Tensor::borrow(const_cast<void*>(array->data()), kind->dtype,
                            gc::Sizes(std::span(array->shape_ptr(), array->ndim())),
                            gc::Sizes(std::span(array->stride_ptr(), array->ndim())), array);
}

void bind_tensors(nb::module_& module) {
  nb::enum_<gc::DType> dtypes(module, "DType");
  for (int number = 0; number <= static_cast<int>(gc::i2); ++number) {
    const auto dtype = static_cast<gc::DType>(number);
    dtypes.value(dtype == gc::boolean ? "boolean" : to_string(dtype).c_str(), dtype);
  }
  dtypes.export_values();
  bind_tensor(module);

  module.def(
      "full",
      [](const gc::Ints& shape, double value, gc::DType dtype) {
        return gc::full(gc::Sizes(shape), value, dtype);
      },
      "shape"_a, "value"_a, "dtype"_a = gc::f32);
  module.def(
      "zeros",
      [](const gc::Ints& shape, gc::DType dtype) { return gc::zeros(gc::Sizes(shape), dtype); },
      "shape"_a, "dtype"_a = gc::f32);
  module.def(
      "ones",
      [](const gc::Ints& shape, gc::DType dtype) { return gc::ones(gc::Sizes(shape), dtype); },
      "shape"_a, "dtype"_a = gc::f32);
  nb::class_<gc::Random>(
      module, "Random",
      "Makes random tensors. The same seed and the same calls give the same numbers.")
      .def(nb::init<std::uint64_t>(), "seed"_a)
      .def(
          "normal",
          [](gc::Random& self, const gc::Ints& shape, double deviation, gc::DType dtype) {
            return self.normal(gc::Sizes(shape), deviation, dtype);
          },
          "shape"_a, "deviation"_a = 1.0, "dtype"_a = gc::f32)
      .def(
          "uniform",
          [](gc::Random& self, const gc::Ints& shape, double low, double high, gc::DType dtype) {
            return self.uniform(gc::Sizes(shape), low, high, dtype);
          },
          "shape"_a, "low"_a = 0.0, "high"_a = 1.0, "dtype"_a = gc::f32)
      .def(
          "integers",
          [](gc::Random& self, const gc::Ints& shape, std::int64_t low, std::int64_t high) {
            return self.integers(gc::Sizes(shape), low, high);
          },
          "shape"_a, "low"_a, "high"_a);
  module.def(
      "load_tensors", [](const Path& path) { return gc::load_tensors(path); }, "path"_a,
      "Reads .npz or .safetensors.");
  module.def(
      "save_tensors",
      [](const std::map<std::string, Array>& tensors, const Path& path) {
        gc::save_tensors(tensors_of(tensors), path);
      },
      "tensors"_a, "path"_a);
}

}  // namespace bindings
