// A plan with its kernels: immutable, and shared by all calls of one signature.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backend/backend.hpp"
#include "gradcut/options.hpp"

namespace gradcut::compiler {

struct Executable {
  struct Operand {
    plan::BufferId buffer;
    std::ptrdiff_t offset;  // in bytes
    /// Unless it is 0, the buffer is local, and has so many bytes for each unit of its bands.
    std::ptrdiff_t unit_bytes = 0;
  };
  struct Step {
    std::unique_ptr<backend::Kernel> kernel;
    const plan::Step* planned;
    /// Its inputs and then its outputs, in `operands`.
    std::size_t first_operand;
    std::size_t operand_count;
  };

  /// The plan of a block that a step runs. Its arena is the start of that step's workspace.
  struct Nested {
    std::unique_ptr<const Executable> executable;
    const plan::Step* owner;
  };

  plan::Plan plan;
  std::vector<Nested> blocks;
  /// In the order that they run, so the plan's `stage_starts` index them.
  std::vector<Step> steps;
  std::vector<Operand> operands;
  /// The most threads that any stage uses, in a block too, and the scratch memory of each.
  std::size_t workers = 1;
  std::size_t scratch_bytes = 0;
  bool spins = true;
  /// From this stage on, state may have been written, so the call must run to its end.
  std::size_t first_writing_stage = SIZE_MAX;

  /// The backward half before its passes, if the program takes several seeds and so may lack some.
  std::optional<Program> backward;
  /// It is the plan for such a call, and its sources may be the stacks of another scope.
  bool is_partial_backward = false;

  /// These are for profiles. No two executables have the same number.
  std::uint64_t number = 0;
  std::function<backend::Peak()> measure_peak;

  /// These are for a GPU. Its constants lie in one allocation.
  std::shared_ptr<Queue> queue;
  std::shared_ptr<std::byte> constants;
  /// No step, in a block either, has the host wait for the GPU.
  bool can_be_recorded = true;
};

}  // namespace gradcut::compiler
