// Taking a Subject through the passes to its plan, with no tensors.
#pragma once

#include "inspect/subject.hpp"
#include "runtime/engine.hpp"

namespace gradcut::inspect {

class Lowering {
 public:
  /// An observer sees the program before the first pass of each list, with an empty name for the
  /// pass, and then after each pass.
  using Observer = decltype(Options::after_pass);

  explicit Lowering(const Subject& subject, const Observer& observer = {});

  const plan::Plan& plan() const { return executable_.plan; }

 private:
  runtime::Plans plans_;
  compiler::Executable executable_;
};

/// A buffer of the arena.
struct ArenaBuffer {
  /// The name of the first value in the buffer or, for a workspace, of its step's result.
  std::string name;
  /// `saved` (kept from forward for backward), `forward`, `backward` or `workspace`.
  std::string kind;
  std::string module;
  plan::Buffer buffer;
};
std::vector<ArenaBuffer> arena_buffers(const plan::Plan& plan);

}  // namespace gradcut::inspect
