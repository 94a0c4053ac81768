#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradcut/detail/inner.hpp"
#include "gradcut/dtype.hpp"
#include "gradcut/sizes.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

class Tensor;

namespace detail {
/// Marks a tensor's storage as being written for as long as it lives.
class WriteLease {
 public:
  explicit WriteLease(const Tensor& tensor);
  WriteLease(const WriteLease&) = delete;
  WriteLease& operator=(const WriteLease&) = delete;
  ~WriteLease();

 private:
  std::shared_ptr<Storage> storage_;
};
}  // namespace detail

/// Where a tensor lives and which back end runs a program.
class Device {
 public:
  enum class Kind : std::uint8_t {
    cpu,        ///< vectorised and threaded
    reference,  ///< plain loops that accumulate in double; its memory is the host's too
    cuda,       ///< an NVIDIA GPU
  };

  Device() = default;
  Device(Kind kind) : kind_(kind) {}
  /// From `cpu`, `reference`, `cuda` or `cuda:N`.
  explicit Device(std::string_view name);

  Kind kind() const { return kind_; }
  /// The index of the GPU, where there are several.
  int index() const { return index_; }
  bool operator==(const Device& other) const = default;

 private:
  Kind kind_ = Kind::cpu;
  std::uint16_t index_ = 0;
};

/// The device's name, in the form that the constructor takes.
std::string to_string(Device device);
/// The device that GRADCUT_DEVICE names, and otherwise `cpu`.
Device default_device();
/// The GPUs of this machine; none if it has no driver.
std::vector<Device> cuda_devices();
/// Waits for a GPU's own stream, and throws the first error that a kernel has met on it.
void synchronise(Device device);

/// Write access to a tensor's elements. Pointers taken from a Writer must not outlive it, since a
/// tape relies on Writers to learn that a saved value has changed.
template <class T>
class Writer : public std::span<T> {
 private:
  friend class Tensor;
  Writer(std::span<T> elements, const Tensor& tensor) : std::span<T>(elements), lease_(tensor) {}
  detail::WriteLease lease_;
};

/// An n-dimensional array. Copies share their elements; `clone` does not. The host can read and
/// write a tensor on a GPU like any other, which waits for the GPU and copies.
class Tensor {
 public:
  /// An undefined tensor, such as an absent seed or gradient.
  Tensor() = default;

  /// Wraps memory that the host owns. Strides count elements; leave them out for row-major order.
  /// `owner`, if given, is kept for as long as the memory is in use.
  static Tensor borrow(void* data, DType dtype, const Sizes& sizes, const Sizes& strides = {},
                       std::shared_ptr<void> owner = nullptr);

  /// Wraps memory on a device. The host cannot `write` to borrowed GPU memory, but `copy_from` can.
  static Tensor borrow(Device device, void* data, DType dtype, const Sizes& sizes,
                       const Sizes& strides = {}, std::shared_ptr<void> owner = nullptr);

  bool defined() const { return header_ != nullptr; }
  /// An undefined tensor has the dtype, sizes and strides of a float32 scalar.
  DType dtype() const;
  const Sizes& sizes() const;
  const Sizes& strides() const;
  std::size_t rank() const { return sizes().size(); }
  std::int64_t count() const { return sizes().count(); }
  bool is_contiguous() const;
  Device device() const;
  /// The address of the first element on the tensor's device. It does not wait for the work that
  /// computes the elements.
  const void* device_data() const;
  /// Whether the two are the same view of the same memory.
  bool is_same(const Tensor& other) const;

  /// The elements of a contiguous tensor whose dtype is T's.
  template <class T>
  std::span<const T> read() const {
    return {static_cast<const T*>(elements(dtype_of<T>())), static_cast<std::size_t>(count())};
  }
  /// Write access to the elements of a contiguous tensor whose dtype is T's.
  template <class T>
  Writer<T> write() {
    return {{static_cast<T*>(elements(dtype_of<T>())), static_cast<std::size_t>(count())}, *this};
  }
  /// The elements in row-major order, converted to T.
  template <class T = float>
  std::vector<T> to_vector() const {
    const Tensor converted = on_host().to(dtype_of<T>()).contiguous();
    const std::span<const T> values = converted.read<T>();
    return {values.begin(), values.end()};
  }
  /// The value of a tensor that has exactly one element.
  double item() const;

  /// Overwrites the elements with those of a tensor of the same sizes, converting the dtype.
  void copy_from(const Tensor& source);

  /// A copy with elements of its own.
  Tensor clone() const;
  /// `contiguous` and `to` return the tensor itself where it already qualifies, and otherwise a
  /// copy.
  Tensor contiguous() const;
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;

  /// Views of the same elements. `reshape` copies where strides cannot express the result.
  Tensor reshape(const Sizes& sizes) const;
  Tensor transpose(std::int64_t first = -2, std::int64_t second = -1) const;
  Tensor slice(std::int64_t axis, std::int64_t start, std::int64_t stop,
               std::int64_t step = 1) const;

 private:
  friend struct detail::TensorAccess;
  void* elements(DType expected) const;
  Tensor on_host() const { return device().kind() == Device::Kind::cuda ? to(Device()) : *this; }

  std::shared_ptr<const detail::TensorHeader> header_;
};

/// `full`, `zeros` and `ones` make a tensor on the host.
Tensor full(const Sizes& sizes, double value, DType dtype = f32);
Tensor zeros(const Sizes& sizes, DType dtype = f32);
Tensor ones(const Sizes& sizes, DType dtype = f32);

/// A copy of `values`, as a vector.
template <class T>
Tensor tensor(std::span<const T> values) {
  return Tensor::borrow(const_cast<T*>(values.data()), dtype_of<T>(),
                        {static_cast<std::int64_t>(values.size())})
      .clone();
}
template <class T>
Tensor tensor(const std::vector<T>& values) {
  return tensor(std::span<const T>(values));
}
template <class T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(std::span<const T>(values.begin(), values.size()));
}
/// A tensor of rank 0.
template <class T>
Tensor scalar(T value) {
  return tensor({value}).reshape({});
}

/// The elements in row-major order as files hold them, little-endian. Elements of under 8 bits are
/// packed, the first in the lowest bits of a byte, and the last byte is padded with zeros.
std::string to_bytes(const Tensor& tensor);
/// The inverse of `to_bytes`.
Tensor from_bytes(std::string_view bytes, DType dtype, const Sizes& sizes);

/// The type and the first few elements, as in `f32[3] {1, 2.5, 3}`.
std::string to_string(const Tensor& tensor);

}  // namespace gradcut
#pragma GCC visibility pop
