// Which random numbers a Function draws: its seed, and where in the sequence it begins.
#pragma once

#include <cstdint>

#include "gradcut/program.hpp"

namespace gradcut::runtime {

struct RandomPosition {
  std::uint64_t seed = 0;
  /// The number of calls that have drawn.
  std::uint64_t calls = 0;
};

/// Whether the program has a random op, in any mode.
bool draws_random_numbers(const Program& program);

/// Where a new Function begins. A saved step goes on from its position, unless another seed is
/// given. Any other program takes the given seed, or else the next that the default seed yields.
RandomPosition first_position(const Program& program, std::uint64_t seed);

/// Writes the position into the metadata of a training step that draws. Other programs keep none,
/// since two Functions that are made from one of them must draw different numbers.
void record_position(Program& program, RandomPosition position);

}  // namespace gradcut::runtime
