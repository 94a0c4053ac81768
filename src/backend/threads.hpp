// Running tasks on TBB, inside whatever arena the caller is in.
#pragma once

#include <cstddef>

namespace gradcut::backend {

std::size_t available_threads();

/// Calls `run(context, worker, task)` for each task. At most `workers` run at once, each under its
/// own worker number. An exception from a task is thrown again here.
void run_tasks(std::size_t workers, std::size_t tasks, const void* context,
               void (*run)(const void* context, std::size_t worker, std::size_t task));

template <class Run>
void run_tasks(std::size_t workers, std::size_t tasks, const Run& run) {
  run_tasks(workers, tasks, &run, [](const void* context, std::size_t worker, std::size_t task) {
    (*static_cast<const Run*>(context))(worker, task);
  });
}

}  // namespace gradcut::backend
