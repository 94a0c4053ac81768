// A thread that does jobs in the order that they are given.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace gradcut::training {

/// A background thread with a queue of jobs. Its destructor finishes the running job and drops the
/// rest.
class Worker {
 public:
  /// Queues a job. The future receives whatever the job throws.
  std::future<void> submit(std::function<void()> job) {
    const std::scoped_lock lock(mutex_);
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
    wake_.notify_one();
    return jobs_.emplace_back(std::move(job)).get_future();
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [&] { return !jobs_.empty(); }) && !stop.stop_requested()) {
      std::packaged_task<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::jthread thread_;
};

}  // namespace gradcut::training
