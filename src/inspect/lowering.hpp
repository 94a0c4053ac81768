// Taking a Subject through the passes to its plan, with no tensors.
#pragma once

#include "inspect/subject.hpp"
#include "runtime/engine.hpp"

namespace gradcut::inspect {

class Lowering {
 public:
  /// Sees each list's program before its first pass, as after one with no name, and after each.
  using Observer = decltype(Options::after_pass);

  explicit Lowering(const Subject& subject, const Observer& observer = {});

  const plan::Plan& plan() const { return executable_.plan; }

 private:
  runtime::Plans plans_;
  compiler::Executable executable_;
};

/// A buffer of the arena.
struct ArenaBuffer {
  /// The first value that lies in it, or the step that works in it.
  std::string name;
  /// `saved` across the cut, `forward`, `backward` or `workspace`.
  std::string kind;
  std::string module;
  plan::Buffer buffer;
};
std::vector<ArenaBuffer> arena_buffers(const plan::Plan& plan);

}  // namespace gradcut::inspect
