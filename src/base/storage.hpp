// The inside of a Tensor.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "base/elements.hpp"
#include "base/layout.hpp"
#include "base/memory.hpp"
#include "base/queue.hpp"
#include "gradcut/tensor.hpp"
#include "gradcut/view.hpp"

namespace gradcut {
namespace detail {

/// The memory that tensors share, and a count of the writes to it.
///
/// Every storage has memory on the host, which views point into, and may have a mirror of that on
/// one GPU. Whichever was not written last is brought up to date when it is next used. So a GPU's
/// results cost the host no pages until it reads them, and state can stay on the GPU from call to
/// call.
class Storage {
 public:
  Storage(Memory memory, std::size_t bytes, Device device)
      : memory_(std::move(memory)), bytes_(bytes), device_(device) {}
  Storage(std::shared_ptr<void> owner, Device device)
      : owner_(std::move(owner)), device_(device), is_borrowed_(true) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  /// Makes memory of the caller's on a GPU the mirror. It may change at any time.
  void borrow_mirror(std::shared_ptr<std::byte> memory);

  Device device() const { return device_; }
  bool is_borrowed() const { return is_borrowed_; }
  std::uint64_t version() const { return version_.load(); }
  /// False if the elements can change while the version stays: the host owns them, is writing, or
  /// has lent them out.
  bool version_is_reliable() const { return !is_borrowed() && writers_.load() == 0; }

  /// Brings the host's memory up to date.
  void fetch() {
    if (host_is_stale_.load(std::memory_order_acquire)) [[unlikely]]
      download();
  }
  bool has_mirror() const { return has_mirror_.load(std::memory_order_acquire); }
  /// False if the mirror is on another GPU, or could miss what the host writes.
  bool can_mirror_on(Device device) const;
  /// Brings the mirror up to date for work on this queue, and gives the place of `data` in it.
  std::byte* mirrored(const void* data, Queue& queue);
  /// The same, on the queue that used it last.
  std::byte* mirrored(const void* data);
  void host_was_written() {
    if (has_mirror() || is_gpu(device_)) [[unlikely]]
      outdate_mirror();
  }
  void mirror_was_written() { host_is_stale_ = true; }

  void count_write() { ++version_; }
  void begin_write() {
    ++writers_;
    ++version_;
  }
  void end_write() {
    ++version_;
    --writers_;
  }

  /// Notes that a tape relies on this version, and returns it.
  std::uint64_t version_for_tape() {
    const std::uint64_t now = version();
    taped_version_.store(now, std::memory_order_relaxed);
    return now;
  }
  /// During a loan, another library may write to the host's memory and tell nobody. Merely lending
  /// is no write, so if a tape may rely on the bytes, they are compared by a hash.
  void begin_loan();
  void end_loan() noexcept;
  /// Counts a write if the bytes have changed during a loan.
  void detect_foreign_write() {
    if (writers_.load() != 0) [[unlikely]]
      compare_with_hash();
  }

 private:
  std::size_t hash_of_bytes() const;
  void compare_with_hash();
  void download();
  void outdate_mirror();

  Memory memory_;
  std::size_t bytes_ = 0;
  std::shared_ptr<void> owner_;
  Device device_;
  bool is_borrowed_ = false;

  mutable std::mutex mirror_mutex_;
  std::shared_ptr<std::byte> mirror_;
  /// Uses of the mirror form one chain: each waits for this queue, and takes its place.
  std::shared_ptr<Queue> last_queue_;
  /// A tensor that is made on a GPU has nothing to upload.
  bool mirror_is_stale_ = !is_gpu(device_);
  std::atomic<bool> has_mirror_ = false;
  std::atomic<bool> host_is_stale_ = false;

  std::atomic<std::uint64_t> version_ = 0;
  /// It counts loans too.
  std::atomic<int> writers_ = 0;
  std::atomic<std::uint64_t> taped_version_ = UINT64_MAX;

  std::mutex loan_mutex_;
  int loans_ = 0;
  /// Of the bytes when the oldest of the current loans began.
  std::optional<std::size_t> lent_hash_;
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

/// These three need a tensor that is defined.
inline detail::Storage& storage_of(const Tensor& tensor) {
  return *detail::TensorAccess::header(tensor)->storage;
}
/// Its addresses on the host, whose contents may be out of date.
inline const View& place_of(const Tensor& tensor) {
  return detail::TensorAccess::header(tensor)->view;
}
inline void* data_of(const Tensor& tensor) {
  storage_of(tensor).fetch();
  return place_of(tensor).data;
}

/// On the host. Throws if the tensor is undefined. Writing through the view does not count as a
/// write.
const View& view_of(const Tensor& tensor);

/// Between tensors of equal sizes that do not overlap, on any devices. A copy to a GPU goes on this
/// queue, or by default on that GPU's own. It leaves the version as it is.
void copy_tensor(const Tensor& from, const Tensor& to, Queue* queue = nullptr);

/// A contiguous tensor whose elements are not initialised.
Tensor uninitialised(DType dtype, const Sizes& sizes, Device device = {});

/// A tensor of any sizes that takes the memory of one element, a zero.
Tensor hollow(DType dtype, const Sizes& sizes, Device device);

std::size_t byte_count(const Tensor& tensor);

/// What `to_bytes` would give.
std::size_t packed_byte_count(DType dtype, const Sizes& sizes);
/// The addresses that it spans on its own device.
ByteRange range_on_device(const Tensor& tensor);
/// Whether the ranges of memory that two tensors span have a byte in common.
bool may_overlap(const Tensor& a, const Tensor& b);

/// Equal dtypes, sizes and bits.
bool identical(const Tensor& a, const Tensor& b);

/// As in `f32[2,3]`, or `no tensor`.
std::string type_text(const Tensor& tensor);

}  // namespace gradcut
