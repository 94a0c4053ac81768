// The call that a Subject stands for.
#pragma once

#include "gradcut/function.hpp"
#include "gradcut/inspect.hpp"

namespace gradcut::inspect {

/// The sizes of all inputs, in order.
std::vector<Sizes> input_sizes(const Subject& subject);

/// Whether the call has a backward half.
inline bool has_backward(const Subject& subject) {
  return !subject.eval && subject.program.part() == Part::plain;
}

/// The program that the call runs, in its mode: a joint one if it has a backward half.
Program program_of_call(const Subject& subject);

/// Runs a Subject's call repeatedly. It has its own copy of all state that the call updates.
class CallRunner {
 public:
  CallRunner(const Subject& subject, const Options& options, std::vector<Tensor> inputs);

  void operator()() const;
  std::size_t arena_bytes() const { return function_.plan(kind_, inputs_).arena_bytes(); }

 private:
  Function function_;
  CallKind kind_;
  std::vector<Tensor> inputs_;
};

}  // namespace gradcut::inspect
