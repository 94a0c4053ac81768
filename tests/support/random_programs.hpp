// Seeded random programs, for properties that must hold for any program.
#pragma once

#include <cstdint>
#include <vector>

#include "gradcut/gradcut.hpp"

struct RandomProgram {
  /// Has a symbolic batch dim, parameters, buffers that it updates, regions and several outputs.
  gradcut::Program program;
  std::vector<gradcut::Tensor> inputs;

  /// The program with state of its own, so that runs can be compared.
  gradcut::Program fresh() const;
};

/// Every eighth seed has sizes large enough to be divided among threads.
RandomProgram random_program(std::uint64_t seed);
