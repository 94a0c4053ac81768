#include "dlpack.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "gradcut/detail/bridge.hpp"

namespace bindings {
namespace {

using Code = nb::dlpack::dtype_code;
using IntPair = std::pair<int, int>;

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

nb::dlpack::dtype in_dlpack(gc::DType dtype) {
  const auto* const kind = std::ranges::find(kinds, dtype, &Kind::dtype);
  if (kind == kinds.end())
    throw nb::buffer_error(
        ("DLPack cannot hold " + to_string(dtype) + ": convert it first").c_str());
  return kind->in_dlpack();
}

bool is_on_gpu(const gc::Tensor& tensor) {
  return tensor.device().kind() == gc::Device::Kind::cuda;
}

IntPair device_of(const gc::Tensor& tensor) {
  return is_on_gpu(tensor) ? IntPair(nb::device::cuda::value, tensor.device().index())
                           : IntPair(nb::device::cpu::value, 0);
}

// The two layouts that a capsule may point to, as the specification gives them.

struct Legacy {
  static constexpr const char* name = "dltensor";
  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

struct Versioned {
  static constexpr const char* name = "dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t is_copied = 2;
  /// The float8 dtypes came with 1.1.
  std::uint32_t major = 1;
  std::uint32_t minor = 1;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};

/// What a consumer owns. The loan makes tapes and GPUs allow for writes through the array.
template <class Managed>
struct Exported {
  Managed managed;
  std::shared_ptr<void> loan;
  std::array<std::int64_t, gc::max_rank> sizes = {};
  std::array<std::int64_t, gc::max_rank> strides = {};
};

template <class Managed>
void delete_exported(Managed* managed) noexcept {
  // The end of a loan on a GPU waits for other threads' calls, which may need the GIL.
  std::optional<nb::gil_scoped_release> released;
  if (managed->tensor.device.device_type == nb::device::cuda::value && PyGILState_Check() != 0)
    released.emplace();
  delete static_cast<Exported<Managed>*>(managed->context);
}

template <class Managed>
nb::object capsule_of(Managed managed, const gc::Tensor& tensor, std::shared_ptr<void> loan,
                      const DimOrder& order) {
  auto own = std::make_unique<Exported<Managed>>(Exported<Managed>{managed, std::move(loan)});
  for (std::size_t i = 0; i < tensor.rank(); ++i) {
    own->sizes[i] = tensor.sizes()[order.empty() ? i : order[i]];
    own->strides[i] = tensor.strides()[order.empty() ? i : order[i]];
  }
  const auto [type, index] = device_of(tensor);
  own->managed.tensor = {own->loan.get(),
                         {type, index},
                         static_cast<int>(tensor.rank()),
                         in_dlpack(tensor.dtype()),
                         own->sizes.data(),
                         own->strides.data(),
                         0};
  own->managed.context = own.get();
  own->managed.deleter = delete_exported<Managed>;
  // A consumer renames the capsule, and calls the deleter itself.
  PyObject* const capsule = PyCapsule_New(&own->managed, Managed::name, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::name) == 0) return;
    const nb::error_scope kept;
    delete_exported(static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::name)));
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = own.release();
  return nb::steal(capsule);
}

/// The CUDA stream that a consumer has named, or nothing if it wants no synchronisation.
std::optional<void*> consumer_stream(std::optional<std::intptr_t> stream) {
  constexpr std::intptr_t legacy_default = 1;
  if (stream == -1) return std::nullopt;
  if (stream && *stream < 1)
    throw nb::value_error("a CUDA stream must be None, -1, 1, 2 or a stream's address");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes a stream as a number
  return reinterpret_cast<void*>(stream.value_or(legacy_default));
}

nb::object exported(gc::Tensor tensor, std::optional<std::intptr_t> stream,
                    std::optional<IntPair> max_version, std::optional<IntPair> device,
                    std::optional<bool> copy) {
  in_dlpack(tensor.dtype());
  const bool moves = device && *device != device_of(tensor);
  if (moves && *device != IntPair(nb::device::cpu::value, 0))
    throw nb::buffer_error("a tensor is exported on its own device or on the CPU: use to() first");
  const bool stays_on_gpu = is_on_gpu(tensor) && !moves;
  if (stream && !stays_on_gpu) throw nb::value_error("on the CPU, the stream must be None");
  // On a GPU a tape cannot tell whether the consumer has written.
  const bool must_copy = moves || (stays_on_gpu && gc::detail::may_be_saved(tensor));
  if (must_copy && copy == false) {
    throw nb::buffer_error(
        moves ? "copy=False, but the tensor is not on the device asked for"
              : "copy=False, but a tape may need this tensor on the GPU unchanged");
  }
  const bool copies = must_copy || copy == true;
  const bool is_read_only = !copies && gc::detail::is_read_only(tensor);
  const bool has_flags = max_version && max_version->first >= 1;
  if (is_read_only && !has_flags)
    throw nb::buffer_error("the tensor is read-only, which DLPack before 1.0 cannot say");

  const std::optional<void*> consumer = stays_on_gpu ? consumer_stream(stream) : std::nullopt;
  std::shared_ptr<void> loan;
  {
    const nb::gil_scoped_release released;
    if (copies) tensor = moves ? tensor.to(gc::Device()) : tensor.clone();
    loan = stays_on_gpu ? gc::detail::lend_on_gpu(tensor, consumer) : gc::lend(tensor);
  }
  if (!has_flags) return capsule_of(Legacy(), tensor, std::move(loan), {});
  const std::uint64_t flags =
      (is_read_only ? Versioned::read_only : 0) | (copies ? Versioned::is_copied : 0);
  return capsule_of(Versioned{.flags = flags, .tensor = {}}, tensor, std::move(loan), {});
}

template <class... Traits>
nb::object numpy_over(const gc::Tensor& tensor) {
  using Loan = std::shared_ptr<void>;
  const nb::dlpack::dtype dtype = in_dlpack(tensor.dtype());
  auto loan = std::make_unique<Loan>(gc::lend(tensor));
  void* const data = loan->get();
  const std::vector<std::size_t> sizes(tensor.sizes().begin(), tensor.sizes().end());
  const nb::capsule owner(loan.release(),
                          [](void* held) noexcept { delete static_cast<Loan*>(held); });
  return nb::ndarray<nb::numpy, Traits...>(data, sizes.size(), sizes.data(), owner,
                                           tensor.strides().begin(), dtype, nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

using AnyArray = nb::ndarray<nb::ro>;

/// Takes an array, a buffer or a capsule. Returns null if the object is none of those.
std::shared_ptr<AnyArray> imported(nb::handle object, bool& is_read_only) {
  if (nb::ndarray<> writable; nb::try_cast(object, writable, false))
    return std::make_shared<AnyArray>(writable);
  is_read_only = true;
  const auto array = std::make_shared<AnyArray>();
  return nb::try_cast(object, *array, false) ? array : nullptr;
}

gc::Tensor borrowed(const std::shared_ptr<AnyArray>& array, gc::Device device,
                    const DimOrder& order) {
  const auto* const kind = std::ranges::find(kinds, array->dtype(), &Kind::in_dlpack);
  if (kind == kinds.end()) throw gc::Error("the array's dtype is not one of gradcut's");
  gc::Sizes sizes(std::span(array->shape_ptr(), array->ndim()));
  gc::Sizes strides(std::span(array->stride_ptr(), array->ndim()));
  for (std::size_t i = 0; order.size() == sizes.size() && i < order.size(); ++i) {
    sizes[order[i]] = array->shape_ptr()[i];
    strides[order[i]] = array->stride_ptr()[i];
  }
  return gc::Tensor::borrow(device, const_cast<void*>(array->data()), kind->dtype, sizes, strides,
                            array);
}

}  // namespace

gc::Tensor tensor_from(nb::handle object) {
  if (nb::isinstance<gc::Tensor>(object)) return nb::cast<gc::Tensor>(object);
  // JAX does not say that its arrays are read-only.
  bool is_read_only = nb::hasattr(object, "unsafe_buffer_pointer");
  std::shared_ptr<AnyArray> array = imported(object, is_read_only);
  if (array == nullptr) return {};
  gc::Device device;
  if (array->device_type() == nb::device::cuda::value) {
    device = gc::Device("cuda:" + std::to_string(array->device_id()));
    // Given our stream, the producer makes it wait for the work that computes the elements.
    const auto stream = reinterpret_cast<std::uintptr_t>(gc::detail::default_stream(device));
    if (nb::hasattr(object, "__dlpack__")) {
      const nb::object capsule =
          is_read_only
              ? object.attr("__dlpack__")("stream"_a = stream, "max_version"_a = IntPair(1, 1))
              : object.attr("__dlpack__")("stream"_a = stream);
      array = std::make_shared<AnyArray>(nb::cast<AnyArray>(capsule, false));
    }
  } else if (array->device_type() != nb::device::cpu::value &&
             array->device_type() != nb::device::cuda_host::value) {
    throw nb::buffer_error("only arrays on the host or on a CUDA device can be borrowed");
  }
  gc::Tensor tensor = borrowed(array, device, {});
  if (is_read_only) gc::detail::set_read_only(tensor);
  return tensor;
}

gc::Tensor from_capsule(nb::handle capsule, const DimOrder& order) {
  const auto array = std::make_shared<AnyArray>(nb::cast<AnyArray>(capsule, false));
  if (array->device_type() != nb::device::cpu::value)
    throw gc::Error("a wrapped model takes tensors on the CPU");
  return borrowed(array, {}, order);
}

nb::object to_capsule(const gc::Tensor& tensor, const DimOrder& order) {
  return capsule_of(Legacy(), tensor, gc::lend(tensor), order);
}

nb::object to_numpy(const gc::Tensor& tensor) {
  if (is_on_gpu(tensor)) return numpy_over<nb::ro>(tensor.to(gc::Device()));
  return gc::detail::is_read_only(tensor) ? numpy_over<nb::ro>(tensor) : numpy_over<>(tensor);
}

void bind_dlpack(nb::class_<gc::Tensor>& type) {
  type.def("__dlpack__", exported, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           "Exports the tensor as the array API standard says.")
      .def("__dlpack_device__", device_of, "DLPack's type and index of the tensor's device.");
}

}  // namespace bindings
