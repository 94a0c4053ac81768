#include "backend/threads.hpp"

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>

namespace gradcut::backend {

std::size_t available_threads() {
  return static_cast<std::size_t>(std::max(tbb::this_task_arena::max_concurrency(), 1));
}

void run_tasks(std::size_t workers, std::size_t tasks, const void* context,
               void (*run)(const void*, std::size_t, std::size_t)) {
  workers = std::min(workers, tasks);
  std::atomic<std::size_t> next = workers;
  // Worker w starts with task w, and the partitioner sends it to the same thread each time, so the
  // same rows tend to meet the same cache in step after step.
  const auto work = [&](std::size_t worker) {
    for (std::size_t task = worker; task < tasks;
         task = next.fetch_add(1, std::memory_order_relaxed)) {
      run(context, worker, task);
    }
  };
  // Isolated, since a thread that waits here holds its Function's lock and must not pick up another
  // call of it from the host's own tasks.
  tbb::this_task_arena::isolate(
      [&] { tbb::parallel_for(std::size_t{0}, workers, work, tbb::static_partitioner()); });
}

}  // namespace gradcut::backend
