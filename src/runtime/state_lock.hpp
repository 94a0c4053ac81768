// Isolates each call from every update of the memory that it reads, whichever Function updates it.
//
// Each engine has a StateLock, which knows the addresses of its state. A call that only reads takes
// its own lock. A call that updates also blocks every lock that guards memory which it writes. So
// two Functions that only share frozen weights never wait for each other.
//
// Without contention, taking and releasing a lock cost one atomic operation each. Any other request
// joins one queue, where it holds nothing until it can have all that it needs, so there is no lock
// order to get wrong. Requests that conflict are served in the order of arrival, so none starves.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/elements.hpp"
#include "gradcut/tensor.hpp"

namespace gradcut::runtime {

class StateLock {
 public:
  /// Makes a lock that guards `tensors` tensors, which are given with `set_tensor`.
  explicit StateLock(std::size_t tensors);
  StateLock(const StateLock&) = delete;
  StateLock& operator=(const StateLock&) = delete;
  ~StateLock();

  /// Call this before the lock is first used, or under a Guard for `rebind`.
  void set_tensor(std::size_t index, const Tensor& tensor);
  /// From now on, a Guard for `update` may write to this tensor.
  void set_updated(std::size_t index);

  enum class Access : std::uint8_t {
    read,
    update,
    /// Rebinding excludes only the other users of this lock.
    rebind,
  };

  /// Holds a lock. A custom op or a callback may make a call inside another. The inner Guard then
  /// never waits for the outer one, and throws if it would change what the outer call reads.
  class Guard {
   public:
    Guard(StateLock& lock, Access access);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();

   private:
    friend class StateLock;
    StateLock& lock_;
    Access access_;
    const Guard* outer_;
  };

  /// This thread's innermost Guard, or null.
  static const Guard* innermost();
  /// While this object lives, the thread works on behalf of the thread that holds a Guard.
  class Delegation {
   public:
    explicit Delegation(const Guard* guard);
    Delegation(const Delegation&) = delete;
    Delegation& operator=(const Delegation&) = delete;
    ~Delegation();

   private:
    const Guard* own_;
  };

 private:
  struct Registry;
  struct Guarded {
    ByteRange range;
    bool is_updated = false;
  };

  bool try_alone(Access access);
  void wait_for(const Guard& request);
  void release(Access access) noexcept;

  // All the functions below need the registry's mutex.
  void link();
  void set_link(StateLock& reader, bool is_linked);
  bool affects(const Guard& guard) const;
  bool can_grant(const Guard& request) const;
  void refresh();
  void refresh_with_readers();
  void set_flag(std::uint32_t flag, bool is_set);

  std::shared_ptr<Registry> registry_;
  /// The number of readers, and some flags.
  std::atomic<std::uint32_t> word_;

  // The registry's mutex protects the members from here on.
  std::vector<Guarded> tensors_;
  /// The addresses of all tensors and of the updated ones, in order, as of the last `link`.
  std::vector<ByteRange> read_;
  std::vector<ByteRange> written_;
  /// `readers_` has the other locks that guard memory which this lock's updates write. `writers_`
  /// has those whose updates write memory that this lock guards. Both are sorted.
  std::vector<StateLock*> readers_;
  std::vector<StateLock*> writers_;
};

}  // namespace gradcut::runtime
