#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "gradcut/call.hpp"
#include "gradcut/detail/inner.hpp"
#include "gradcut/options.hpp"
#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

namespace detail {
class TraceCache;
}

namespace runtime {
/// The use of one scope, which goes back to its pool when the lease ends. It is no part of the API.
struct ReturnScope {
  std::shared_ptr<Engine> engine;
  void operator()(Scope* scope) const noexcept;
};
using Lease = std::unique_ptr<Scope, ReturnScope>;
}  // namespace runtime

/// Whether a tape stays live after a backward call.
enum class Retain : std::uint8_t { no, yes };

/// What one forward call saved. It may outlive its Function, and be used from any one thread at a
/// time.
class Tape {
 public:
  Tape() = default;

  /// The gradients, given a seed for each output. An output with none contributes nothing.
  /// It uses the tape up, unless that is retained for another backward call.
  Results backward(const Arguments& seeds = Arguments::ones(), Retain retain = Retain::no);

  /// False once it has been used up or moved from.
  bool is_live() const { return lease_ != nullptr; }

 private:
  friend class Function;
  runtime::Lease lease_;
};

/// What `Function::forward` returns.
struct Forward {
  Results outputs;
  Tape tape;
};

/// One call as a CUDA graph, bound to the very tensors that it was captured with.
class Captured {
 public:
  /// Runs the call on what those tensors hold now. Unlike other results, its own are the same
  /// tensors each time.
  Results replay();

 private:
  friend class Function;
  Captured() = default;

  CallKind kind_ = CallKind::run;
  std::vector<Tensor> inputs_;
  Results outputs_;
  runtime::Lease lease_;
};

/// What a Function's cache of plans and its pools of scopes have done so far.
struct Statistics {
  std::size_t plans = 0;  ///< in the cache now
  std::size_t hits = 0;
  std::size_t misses = 0;
  std::size_t evictions = 0;
  std::size_t scopes_created = 0;
  std::size_t scopes_leased = 0;  ///< now, by tapes and running calls
  std::size_t scopes_idle = 0;
  std::size_t scope_bytes = 0;  ///< of all leased and idle scopes
  /// Of CUDA graphs, by calls whose scopes have come back.
  std::size_t captures = 0;
  std::size_t replays = 0;
};

/// The plan for one kind of call with inputs of certain shapes.
class PlanInfo {
 public:
  /// The size of the arena, which holds every value but inputs, state, outputs and gradients.
  std::size_t arena_bytes() const;
  /// The most bytes that are alive in the arena at once: the least that any layout could need.
  std::size_t live_bytes() const;
  /// Kernels that run, in forward and backward together.
  std::size_t steps() const;
  /// Groups of steps that run side by side. A step that runs alone is a stage too.
  std::size_t stages() const;

  /// Each step with the place of its results.
  friend std::string to_string(const PlanInfo& plan);

 private:
  friend class Function;
  explicit PlanInfo(std::shared_ptr<const compiler::Executable> executable)
      : executable_(std::move(executable)) {}
  std::shared_ptr<const compiler::Executable> executable_;
};

std::string to_string(const PlanInfo& plan);

/// A program that is ready to be called, from any number of threads at once.
/// It shares the tensors of the program's parameters and buffers, and reads them at each call.
/// A call never sees a part of an update that another Function makes to them.
class Function {
 public:
  /// Plans are made later, by the first call with each set of shapes.
  explicit Function(Program program, Options options = {});
  Function(Function&& other) noexcept = default;
  Function& operator=(Function&& other) noexcept = default;
  ~Function() = default;

  /// Runs in training mode, with updates, and saves what backward needs.
  Forward forward(const Arguments& inputs = {}) const;
  /// Runs in training mode, with updates, and saves nothing. This is how a whole step runs.
  Results run(const Arguments& inputs = {}) const;
  /// Runs in eval mode. It changes no state and saves nothing.
  Results eval(const Arguments& inputs = {}) const;

  /// The tensor of a parameter or buffer.
  Tensor state(const std::string& name) const;
  /// Binds another tensor of the same type. No plan is rebuilt, and live tapes keep the old one.
  void set_state(const std::string& name, const Tensor& tensor);
  /// The program, with the state that is bound now. A training step's also has its seed and
  /// `random_calls()` in its metadata, so that a Function made from it goes on from there.
  Program program() const;
  /// The options, with the number of threads, the seed and checked mode as they have been settled.
  const Options& options() const;

  /// The number of calls that have drawn random numbers. Setting it repeats or resumes the
  /// sequence.
  std::uint64_t random_calls() const;
  void set_random_calls(std::uint64_t calls);

  /// Makes the plan if it is not cached, and runs nothing. `forward` and `backward` share one plan.
  PlanInfo plan(CallKind kind, const Arguments& inputs = {}) const;
  /// Does all that a first call would but run: it plans, compiles, allocates, and moves the state.
  void warm_up(CallKind kind, const Arguments& inputs = {}) const;
  /// Records a `run` or an `eval` on a GPU, and runs nothing.
  Captured capture(CallKind kind, const Arguments& inputs = {}) const;
  /// Calls on a GPU return before it has finished. This waits, and throws the first error that it
  /// met.
  void synchronise() const;
  /// Its counts so far.
  Statistics statistics() const;

  /// Empty unless checked mode is on.
  CheckLog check_log() const;
  void reset_check_log();

 private:
  friend class detail::TraceCache;
  explicit Function(std::shared_ptr<runtime::Engine> engine) : engine_(std::move(engine)) {}
  runtime::Engine& engine() const;
  std::shared_ptr<runtime::Engine> engine_;
};

}  // namespace gradcut
#pragma GCC visibility pop
