// Times the steps of the calls that one thread makes.
#pragma once

#include <chrono>
#include <map>

#include "compile/executable.hpp"
#include "gradcut/profile.hpp"

namespace gradcut::runtime {

using compiler::Executable;

class Profiler {
 public:
  /// Takes the calling thread's profiler, if any. While this object lives, calls that a custom op
  /// makes are not profiled, and count as that op's time.
  class Entry {
   public:
    explicit Entry(const Executable& executable);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    Profiler* const profiler;
  };

  Profile run(const std::function<void()>& calls, double seconds);

  // The seconds since the profiled calls began. The interpreter uses this and the functions below.
  double now() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  void begin_stage() { stage_start_ = now(); }
  /// Records that a worker has been busy with a step from `begin` until now.
  void note(const Executable& executable, const Executable::Step& step, std::size_t worker,
            double begin);
  void end_stage(const Executable& executable, std::size_t stage);

 private:
  using Clock = std::chrono::steady_clock;

  void enter(const Executable& executable);
  std::size_t number_of(const Executable& executable, std::size_t step);

  Profile profile_;
  /// Each step's index in the profile, keyed by its executable's number and its index there.
  std::map<std::pair<std::uint64_t, std::size_t>, std::size_t> numbers_;
  std::function<backend::Peak()> measure_peak_;
  Clock::time_point start_;
  double stage_start_ = 0;
  /// The events of the running stage, by worker. Their step indices refer to the executable.
  std::vector<std::vector<ProfileEvent>> pending_;
};

}  // namespace gradcut::runtime
