#include "backend/threads.hpp"

#include <tbb/global_control.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <utility>

#include "base/float_state.hpp"
#include "gradcut/detail/openmp.hpp"

namespace gradcut::backend {
namespace {

using Clock = std::chrono::steady_clock;

thread_local const detail::OpenMp* host_runtime = nullptr;

/// Spins at first, and then yields the core to other threads.
class Spinner {
 public:
  bool is_yielding() const { return pauses_ > 2000; }
  void wait() {
    if (is_yielding()) {
      std::this_thread::yield();
      return;
    }
    ++pauses_;
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

 private:
  int pauses_ = 0;
};

/// A worker's unclaimed tasks, in a cache line of their own.
class alignas(64) TaskQueue {
 public:
  void assign(std::uint64_t first, std::uint64_t end) {
    range_.store(end << 32 | first, std::memory_order_release);
  }

  /// The owner takes tasks from the front, and other workers steal from the back.
  std::optional<std::size_t> claim(bool is_owner) {
    constexpr std::uint64_t last = std::uint64_t{1} << 32;
    std::uint64_t range = range_.load(std::memory_order_relaxed);
    while (range % last < range / last) {
      if (range_.compare_exchange_weak(range, is_owner ? range + 1 : range - last,
                                       std::memory_order_acquire, std::memory_order_relaxed))
        return is_owner ? range % last : range / last - 1;
    }
    return std::nullopt;
  }

  std::atomic<bool> has_worker = false;

 private:
  std::atomic<std::uint64_t> range_ = 0;
};

class SpinningTeam final : public Team {
 public:
  SpinningTeam(std::span<TaskQueue> queues, bool spins) : queues_(queues), spins_(spins) {}
  SpinningTeam(const SpinningTeam&) = delete;
  SpinningTeam& operator=(const SpinningTeam&) = delete;
  ~SpinningTeam() {
    dismiss();
    helpers_.wait();
  }

  /// Runs `use` within one parallel region, whose other threads help until it ends.
  void use_with(const detail::OpenMp& runtime, Callback<Team&> use) {
    has_fixed_helpers_ = true;
    for (TaskQueue& queue : queues_) queue.has_worker = true;
    std::exception_ptr thrown;
    const auto take_part = [&] {
      const auto worker = static_cast<std::size_t>(runtime.get_thread_num());
      if (worker > 0) {
        if (worker < queues_.size()) help(worker);
        return;
      }
      try {
        const detail::OpenMpScope nested(nullptr);
        use(*this);
      } catch (...) {
        thrown = std::current_exception();
      }
      dismiss();
    };
    // The runtime would end the threads that a smaller region left out.
    const auto threads = std::max<std::size_t>(queues_.size(), runtime.get_max_threads());
    Callback<> body(take_part);
    runtime.parallel([](void* erased) { (*static_cast<Callback<>*>(erased))(); }, &body,
                     static_cast<unsigned>(threads), 0);
    if (thrown) std::rethrow_exception(thrown);
  }

  void run(std::size_t tasks, Callback<std::size_t, std::size_t> run) override {
    const std::size_t workers = std::min(tasks, queues_.size());
    for (std::size_t worker = 1; worker < workers; ++worker) {
      if (queues_[worker].has_worker.load(std::memory_order_acquire)) continue;
      queues_[worker].has_worker = true;
      helpers_.run([this, worker] { help(worker); });
    }
    job_ = &run;
    unfinished_.store(tasks, std::memory_order_relaxed);
    for (std::size_t worker = workers; worker-- > 0;)
      queues_[worker].assign(tasks * worker / workers, tasks * (worker + 1) / workers);
    jobs_.fetch_add(1, std::memory_order_release);

    work(0);
    for (Spinner spinner; unfinished_.load(std::memory_order_acquire) > 0;) spinner.wait();
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static constexpr std::uint64_t dismissed = ~std::uint64_t{0};

  void dismiss() { jobs_.store(dismissed, std::memory_order_release); }

  void help(std::size_t worker) {
    const DefaultFloatState usual;
    for (std::uint64_t seen = 0; await_job(seen);) work(worker);
    queues_[worker].has_worker.store(false, std::memory_order_release);
  }

  /// Returns false if no job comes soon, which frees the thread for the host or a custom op.
  bool await_job(std::uint64_t& seen) const {
    const auto patience = std::chrono::microseconds(spins_ ? 500 : 0);
    std::optional<Clock::time_point> limit;
    for (Spinner spinner;; spinner.wait()) {
      if (const std::uint64_t jobs = jobs_.load(std::memory_order_acquire); jobs != seen) {
        seen = jobs;
        return jobs != dismissed;
      }
      if (has_fixed_helpers_ || (spins_ && !spinner.is_yielding())) continue;
      if (!limit) limit = Clock::now() + patience;
      if (Clock::now() >= *limit) return false;
    }
  }

  /// A task that is claimed and unfinished keeps its job alive, so a late helper does no harm.
  void work(std::size_t worker) {
    for (std::size_t i = 0; i < queues_.size(); ++i) {
      std::size_t done = 0;
      for (TaskQueue& queue = queues_[(worker + i) % queues_.size()];
           const auto task = queue.claim(i == 0); ++done) {
        try {
          (*job_)(worker, *task);
        } catch (...) {
          const std::scoped_lock lock(failure_mutex_);
          if (failure_ && failed_task_ < *task) continue;
          failure_ = std::current_exception();
          failed_task_ = *task;
        }
      }
      if (done > 0 && unfinished_.fetch_sub(done, std::memory_order_release) == done) return;
    }
  }

  std::span<TaskQueue> queues_;
  bool spins_;
  /// Whether a helper that left could not be called back.
  bool has_fixed_helpers_ = false;
  tbb::task_group helpers_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::size_t failed_task_ = 0;

  alignas(64) std::atomic<std::uint64_t> jobs_ = 0;
  const Callback<std::size_t, std::size_t>* job_ = nullptr;
  alignas(64) std::atomic<std::size_t> unfinished_ = 0;
};

template <std::size_t Most>
void gather_up_to(std::size_t workers, bool spins, Callback<Team&> use) {
  std::array<TaskQueue, Most> queues;
  if (host_runtime != nullptr) {
    SpinningTeam({queues.data(), std::min(workers, Most)}, spins).use_with(*host_runtime, use);
    return;
  }
  // The team is isolated, since a thread that waits for its helpers holds its Function's lock, and
  // must not steal a host task that calls the same Function.
  tbb::this_task_arena::isolate([&] {
    SpinningTeam team({queues.data(), std::min(workers, Most)}, spins);
    use(team);
  });
}

}  // namespace

std::size_t available_threads() {
  return std::min(static_cast<std::size_t>(std::max(tbb::this_task_arena::max_concurrency(), 1)),
                  tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
}

void Team::gather(std::size_t workers, bool spins, Callback<Team&> use) {
  // The queues are on the stack, since a warm call allocates nothing.
  (workers <= 16 ? gather_up_to<16> : gather_up_to<256>)(workers, spins, use);
}

}  // namespace gradcut::backend

gradcut::detail::OpenMpScope::OpenMpScope(const OpenMp* runtime)
    : outer_(std::exchange(backend::host_runtime, runtime)) {}
gradcut::detail::OpenMpScope::~OpenMpScope() { backend::host_runtime = outer_; }
