#include "runtime/state_lock.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "base/storage.hpp"

namespace gradcut::runtime {
namespace {

// The flags of a lock's word.
/// A Guard holds the lock exclusively.
constexpr std::uint32_t exclusive = 1U << 31;
/// A waiting request needs the lock, or another lock's holder is updating its tensors.
constexpr std::uint32_t contended = 1U << 30;
/// The lock's tensors have changed since it was linked to the locks that share them.
constexpr std::uint32_t stale = 1U << 29;
/// Other locks guard tensors that this one updates.
constexpr std::uint32_t has_readers = 1U << 28;
constexpr std::uint32_t reader_count = has_readers - 1;

thread_local const StateLock::Guard* innermost_guard = nullptr;

/// Both lists must be sorted by start address.
bool any_overlap(const std::vector<ByteRange>& first, const std::vector<ByteRange>& second) {
  for (auto a = first.begin(), b = second.begin(); a != first.end() && b != second.end();) {
    if (a->overlaps(*b)) return true;
    ++(a->end <= b->begin ? a : b);
  }
  return false;
}

void make_room(std::vector<StateLock*>& sorted) {
  if (sorted.size() == sorted.capacity()) sorted.reserve(2 * sorted.size() + 1);
}

void insert(std::vector<StateLock*>& sorted, StateLock* lock) {
  sorted.insert(std::ranges::lower_bound(sorted, lock), lock);
}

}  // namespace

struct StateLock::Registry {
  /// Each lock shares ownership of the registry, since a static Function may outlive any other
  /// static.
  static std::shared_ptr<Registry> get() {
    static const auto registry = std::make_shared<Registry>();
    return registry;
  }

  std::mutex mutex;
  std::condition_variable changed;
  /// The locks that have been linked, and those of them that update something.
  std::set<StateLock*> locks;
  std::set<StateLock*> writers;
  /// The waiting requests, in the order of arrival.
  std::vector<const Guard*> waiting;
};

StateLock::StateLock(std::size_t tensors)
    : registry_(Registry::get()), word_(0), tensors_(tensors) {}

StateLock::~StateLock() {
  const std::scoped_lock lock(registry_->mutex);
  while (!readers_.empty()) set_link(*readers_.back(), false);
  while (!writers_.empty()) writers_.back()->set_link(*this, false);
  registry_->locks.erase(this);
  registry_->writers.erase(this);
  registry_->changed.notify_all();
}

void StateLock::set_tensor(std::size_t index, const Tensor& tensor) {
  // Comparing addresses, rather than storages, also finds two tensors that borrow the same memory.
  const ByteRange range = tensor.defined() ? byte_range(place_of(tensor)) : ByteRange();
  const std::scoped_lock lock(registry_->mutex);
  const ByteRange old = std::exchange(tensors_[index].range, range);
  if (old.begin == range.begin && old.end == range.end) return;
  set_flag(stale, true);
  // The old memory may be freed and reused, and must not link this lock to its next owner.
  read_.clear();
  written_.clear();
}

void StateLock::set_updated(std::size_t index) {
  const std::scoped_lock lock(registry_->mutex);
  if (!std::exchange(tensors_[index].is_updated, true)) set_flag(stale, true);
}

void StateLock::set_flag(std::uint32_t flag, bool is_set) {
  if (((word_.load() & flag) != 0) != is_set) word_ ^= flag;
}

void StateLock::link() {
  read_.clear();
  written_.clear();
  for (const auto& [range, is_updated] : tensors_) {
    if (range.begin == range.end) continue;
    read_.push_back(range);
    if (is_updated) written_.push_back(range);
  }
  std::ranges::sort(read_, {}, &ByteRange::begin);
  std::ranges::sort(written_, {}, &ByteRange::begin);
  registry_->locks.insert(this);
  if (!written_.empty()) registry_->writers.insert(this);
  for (StateLock* writer : registry_->writers) {
    if (writer != this) writer->set_link(*this, any_overlap(writer->written_, read_));
  }
  if (registry_->writers.contains(this)) {
    for (StateLock* reader : registry_->locks) {
      if (reader != this) set_link(*reader, any_overlap(written_, reader->read_));
    }
  }
  set_flag(stale, false);
  registry_->changed.notify_all();
}

void StateLock::set_link(StateLock& reader, bool is_linked) {
  if (std::ranges::binary_search(readers_, &reader) == is_linked) return;
  if (is_linked) {
    make_room(readers_);
    make_room(reader.writers_);
    insert(readers_, &reader);
    insert(reader.writers_, this);
  } else {
    std::erase(readers_, &reader);
    std::erase(reader.writers_, this);
  }
  // The flag is set first, so that an update which is running now unblocks the reader when it ends.
  set_flag(has_readers, !readers_.empty());
  reader.refresh();
}

/// Whether a Guard holds this lock, or blocks it by updating its tensors.
bool StateLock::affects(const Guard& guard) const {
  return &guard.lock_ == this ||
         (guard.access_ == Access::update && std::ranges::binary_search(writers_, &guard.lock_));
}

void StateLock::refresh() {
  const auto is_held = [](const StateLock* writer) { return (writer->word_ & exclusive) != 0; };
  const auto needs_it = [&](const Guard* request) { return affects(*request); };
  set_flag(contended, std::ranges::any_of(registry_->waiting, needs_it) ||
                          std::ranges::any_of(writers_, is_held));
}

void StateLock::refresh_with_readers() {
  refresh();
  for (StateLock* reader : readers_) reader->refresh();
}

bool StateLock::can_grant(const Guard& request) const {
  // An inner call does not queue, since those before it may be waiting for the outer call to end.
  for (const Guard* earlier : registry_->waiting) {
    if (earlier == &request || request.outer_ != nullptr) break;
    if (earlier->access_ == Access::read && request.access_ == Access::read) continue;
    if (affects(*earlier) || earlier->lock_.affects(request)) return false;
  }
  const auto excludes_it = [&](const StateLock* lock) {
    for (const Guard* outer = request.outer_; outer != nullptr; outer = outer->outer_) {
      if (&outer->lock_ == lock) return false;
    }
    return (lock->word_ & exclusive) != 0;
  };
  const auto is_in_use = [](const StateLock* lock) {
    return (lock->word_ & (exclusive | reader_count)) != 0;
  };
  if (request.access_ == Access::rebind) return !is_in_use(this);
  if (excludes_it(this) || std::ranges::any_of(writers_, excludes_it)) return false;
  return request.access_ == Access::read ||
         (!is_in_use(this) && std::ranges::none_of(readers_, is_in_use));
}

void StateLock::wait_for(const Guard& request) {
  std::unique_lock lock(registry_->mutex);
  registry_->waiting.push_back(&request);
  const auto leave_queue = [&] {
    std::erase(registry_->waiting, &request);
    refresh_with_readers();
    registry_->changed.notify_all();
  };
  try {
    for (;; registry_->changed.wait(lock)) {
      if ((word_ & stale) != 0 && request.access_ != Access::rebind) link();
      // Setting the flags disables the lock-free fast path, so what can_grant sees stays true.
      refresh_with_readers();
      for (const Guard* outer = request.outer_; outer != nullptr; outer = outer->outer_) {
        if (request.access_ != Access::read && outer->lock_.affects(request))
          fail("a call from inside another call cannot change the state that the outer one reads");
      }
      if (can_grant(request)) break;
    }
  } catch (...) {
    leave_queue();
    throw;
  }
  word_ += request.access_ == Access::read ? 1 : exclusive;
  leave_queue();
}

bool StateLock::try_alone(Access access) {
  std::uint32_t word = word_.load(std::memory_order_relaxed);
  const bool reads = access == Access::read;
  const std::uint32_t obstacles = reads ? exclusive | contended | stale : ~0U;
  while ((word & obstacles) == 0) {
    if (word_.compare_exchange_weak(word, word + (reads ? 1 : exclusive))) return true;
  }
  return false;
}

void StateLock::release(Access access) noexcept {
  const bool reads = access == Access::read;
  const std::uint32_t word = word_.fetch_sub(reads ? 1 : exclusive);
  if ((word & (reads ? contended : contended | has_readers)) == 0) return;
  const std::scoped_lock lock(registry_->mutex);
  if (!reads) refresh_with_readers();
  registry_->changed.notify_all();
}

StateLock::Guard::Guard(StateLock& lock, Access access)
    : lock_(lock), access_(access), outer_(innermost_guard) {
  if (!lock.try_alone(access)) [[unlikely]]
    lock.wait_for(*this);
  innermost_guard = this;
}

StateLock::Guard::~Guard() {
  innermost_guard = outer_;
  lock_.release(access_);
}

const StateLock::Guard* StateLock::innermost() { return innermost_guard; }

StateLock::Delegation::Delegation(const Guard* guard)
    : own_(std::exchange(innermost_guard, guard)) {}

StateLock::Delegation::~Delegation() { innermost_guard = own_; }

}  // namespace gradcut::runtime
