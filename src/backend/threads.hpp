// The threads of one call. They are TBB's, from whatever arena the caller is in, or else the
// host's own, within an OpenMpScope.
#pragma once

#include <cstddef>

namespace gradcut::backend {

std::size_t available_threads();

/// A non-owning reference to a callable, like `std::function_ref`. The callable must outlive it.
template <class... Arguments>
class Callback {
 public:
  template <class Function>
  Callback(const Function& function)  // NOLINT(google-explicit-constructor)
      : function_(&function), call_([](const void* erased, Arguments... arguments) {
          (*static_cast<const Function*>(erased))(arguments...);
        }) {}

  void operator()(Arguments... arguments) const { call_(function_, arguments...); }

 private:
  const void* function_;
  void (*call_)(const void*, Arguments...);
};

/// A work-stealing thread team. Helpers spin between jobs, so handing work over costs a fraction of
/// a fork and join. The caller runs whatever no helper has claimed, and never waits for one to
/// arrive.
class Team {
 public:
  /// The team lasts as long as `use` runs. Unless it `spins`, helpers leave after each job.
  static void gather(std::size_t workers, bool spins, Callback<Team&> use);

  /// Calls `run(worker, task)` for each task. The caller is worker 0. Each worker starts on the
  /// same range of tasks in every job, so that the same rows tend to stay in the same cache. If
  /// tasks throw, the exception of the lowest-numbered one is rethrown here.
  virtual void run(std::size_t tasks, Callback<std::size_t, std::size_t> run) = 0;

  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

 protected:
  Team() = default;
  ~Team() = default;
};

}  // namespace gradcut::backend
