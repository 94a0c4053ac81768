// The inside of a Tensor.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/layout.hpp"
#include "base/memory.hpp"
#include "gradcut/tensor.hpp"
#include "gradcut/view.hpp"

namespace gradcut {
namespace detail {

/// The memory that tensors share, and a count of the writes to it.
class Storage {
 public:
  Storage(Memory memory, Device device) : memory_(std::move(memory)), device_(device) {}
  explicit Storage(std::shared_ptr<void> owner) : owner_(std::move(owner)) {}

  Device device() const { return device_; }
  bool is_borrowed() const { return memory_ == nullptr; }
  std::uint64_t version() const { return version_.load(); }
  /// False if the elements can change while the version stays: the host owns them, or is writing.
  bool version_is_reliable() const { return !is_borrowed() && writers_.load() == 0; }

  void begin_write() {
    ++writers_;
    ++version_;
  }
  void end_write() {
    ++version_;
    --writers_;
  }

 private:
  Memory memory_;
  std::shared_ptr<void> owner_;
  Device device_;
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<int> writers_ = 0;
};

/// Never changed once made, so that a Tensor is one pointer.
struct TensorHeader {
  std::shared_ptr<Storage> storage;
  View view;
  bool is_contiguous = true;
};

struct TensorAccess {
  static Tensor make(std::shared_ptr<Storage> storage, void* data, DType dtype,
                     const Layout& layout);
  static const std::shared_ptr<const TensorHeader>& header(const Tensor& tensor) {
    return tensor.header_;
  }
};

}  // namespace detail

/// These two need a tensor that is defined.
inline detail::Storage& storage_of(const Tensor& tensor) {
  return *detail::TensorAccess::header(tensor)->storage;
}
inline void* data_of(const Tensor& tensor) {
  return detail::TensorAccess::header(tensor)->view.data;
}

/// Throws if the tensor is undefined. Writing through the view does not count as a write.
const View& view_of(const Tensor& tensor);

/// A contiguous tensor whose elements are not initialised.
Tensor uninitialised(DType dtype, const Sizes& sizes, Device device = {});

/// A tensor of any sizes that takes the memory of one element, a zero.
Tensor hollow(DType dtype, const Sizes& sizes, Device device);

std::size_t byte_count(const Tensor& tensor);

/// What `to_bytes` would give.
std::size_t packed_byte_count(DType dtype, const Sizes& sizes);
/// Whether the ranges of memory that two tensors span have a byte in common.
bool may_overlap(const Tensor& a, const Tensor& b);

/// Equal dtypes, sizes and bits.
bool identical(const Tensor& a, const Tensor& b);

/// As in `f32[2,3]`, or `no tensor`.
std::string type_text(const Tensor& tensor);

}  // namespace gradcut
