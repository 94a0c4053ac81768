// Work for a device that has memory of its own. It is done in order, and later than it is asked
// for.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>

#include "gradcut/tensor.hpp"
#include "gradcut/view.hpp"

namespace gradcut {

inline bool is_gpu(Device device) { return device.kind() == Device::Kind::cuda; }

/// Work that a queue has recorded, to do again and again on the same addresses.
class Recording {
 public:
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  virtual void replay() = 0;
};

/// Any thread may use it.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  virtual Device device() const = 0;
  /// Never null. Freeing it waits for this queue.
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;

  /// The host's memory may be reused at once.
  virtual void upload(std::byte* to, const void* from, std::size_t bytes) = 0;
  /// It synchronises.
  virtual void download(void* to, const std::byte* from, std::size_t bytes) = 0;
  /// As `copy_elements`, between views of the device's memory.
  virtual void copy(const View& from, const View& to) = 0;

  /// What comes from now on waits for all that another queue of the device has been given.
  virtual void follow(Queue& other) = 0;
  /// Waits, and throws the first error that a kernel has met since the last time.
  virtual void synchronise() = 0;
  /// Waits, and leaves errors for later.
  virtual void wait() noexcept = 0;
  /// One for all queues of the device. Binding a tensor orders the queues that use it, so no other
  /// call may come between that and the launch. It is taken before any other lock.
  virtual std::recursive_mutex& call_mutex() = 0;
  /// No other thread synchronises meanwhile, which would clear a fault that the rest must see.
  virtual void uninterrupted(const std::function<void()>& work) = 0;
  /// What `work` gives the queue is recorded, and not done. It must not allocate or synchronise.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& work) = 0;
};

/// A GPU's own. The back end defines it, and throws if the device cannot be used.
std::shared_ptr<Queue> default_queue(Device device);

/// These two use the host's memory if the queue is null.
std::shared_ptr<std::byte> allocate_on(Queue* queue, std::size_t bytes);
void copy_bytes(Queue* queue, std::byte* to, const std::byte* from, std::size_t bytes);

}  // namespace gradcut
