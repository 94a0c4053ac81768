// Where the time of a call goes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace gradcut {

/// One step of a plan. Its figures are for one repeat of the profiled calls.
struct StepProfile {
  /// The step's ops, as in `matmul+add+relu`.
  std::string op;
  /// The name and type of the step's first result.
  std::string value;
  std::string type;
  std::string module;
  bool is_backward = false;
  /// How often the step ran, which is more than once in a loop.
  std::size_t runs = 0;
  /// The wall-clock time, as the median of the repeats. Steps that overlap share their time.
  double seconds = 0;
  /// The floating-point operations of the plain algorithm, so a cleverer one can seem to pass the
  /// machine's peak.
  double flops = 0;
  /// The bytes of the step's operands and results, whether they are in cache or not.
  double bytes = 0;
};

/// A thread's work on a step. Times are seconds from the start of the calls.
struct ProfileEvent {
  std::size_t step = 0;
  std::size_t thread = 0;
  double begin = 0;
  double end = 0;
};

/// What `profile` has measured.
struct Profile {
  /// The steps, in the order in which they first ran.
  std::vector<StepProfile> steps;
  /// The events of the last repeat.
  std::vector<ProfileEvent> events;
  /// The median time of a whole repeat.
  double seconds = 0;
  /// The machine's peaks, as measured on the Function's threads by multiply-adds in registers and
  /// by copying through main memory. They are 0 on devices other than `cpu`.
  double peak_flops_per_second = 0;
  double peak_bytes_per_second = 0;
};

/// Runs `calls` once to warm up, and then repeatedly for about `seconds`, timing each step of each
/// Function that it calls on this thread. The calls have their usual effects. On a GPU they run
/// without CUDA graphs, and each step is waited for.
Profile profile(const std::function<void()>& calls, double seconds = 1);

/// The sum over a group of steps.
struct ProfileTotal {
  std::string name;
  std::size_t runs = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};
/// How steps are grouped.
enum class ProfileBy : std::uint8_t { op, module, half };
/// Sums the steps by group. Ops come slowest first, and a fused step counts under its matrix
/// product. A module comes before its submodules, and includes them.
std::vector<ProfileTotal> totals(const Profile& profile, ProfileBy by);

/// The profile as text and as JSON. Each has the steps and all three kinds of totals.
std::string to_string(const Profile& profile);
std::string to_json(const Profile& profile);
/// JSON for Perfetto and chrome://tracing.
std::string chrome_trace(const Profile& profile);

}  // namespace gradcut
#pragma GCC visibility pop
