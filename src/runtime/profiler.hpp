// Timing the steps of the calls that one thread makes.
#pragma once

#include <chrono>
#include <map>

#include "compile/executable.hpp"
#include "gradcut/profile.hpp"

namespace gradcut::runtime {

using compiler::Executable;

class Profiler {
 public:
  /// The calling thread's profiler, if any. While this lives, calls that a custom op makes have
  /// none, and count as that op's time.
  class Entry {
   public:
    explicit Entry(const Executable& executable);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    Profiler* const profiler;
  };

  Profile run(const std::function<void()>& calls, double seconds);

  // For the interpreter.
  double now() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  void begin_stage() { stage_start_ = now(); }
  /// A worker has been busy with a step from `begin` until now.
  void note(const Executable& executable, const Executable::Step& step, std::size_t worker,
            double begin);
  void end_stage(const Executable& executable, std::size_t stage);

 private:
  using Clock = std::chrono::steady_clock;

  void enter(const Executable& executable);
  std::size_t number_of(const Executable& executable, std::size_t step);

  Profile profile_;
  /// By executable and place in it.
  std::map<std::pair<std::uint64_t, std::size_t>, std::size_t> numbers_;
  std::function<backend::Peak()> measure_peak_;
  Clock::time_point start_;
  double stage_start_ = 0;
  /// Those of the stage that is running, by worker. Their steps count within the executable.
  std::vector<std::vector<ProfileEvent>> pending_;
};

}  // namespace gradcut::runtime
