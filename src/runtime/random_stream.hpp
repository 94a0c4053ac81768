// Which random numbers a Function draws: its seed, and where in the sequence it begins.
#pragma once

#include <cstdint>

#include "gradcut/program.hpp"

namespace gradcut::runtime {

struct RandomPosition {
  std::uint64_t seed = 0;
  /// The number of calls that have drawn random numbers.
  std::uint64_t calls = 0;
};

/// Whether the program has a random op, in any mode.
bool draws_random_numbers(const Program& program);

/// The position at which a new Function begins. A saved training step resumes from its position,
/// unless another seed is given. Any other program takes the given seed, or else the next one
/// derived from the default seed.
RandomPosition first_position(const Program& program, std::uint64_t seed);

/// Writes the position into the metadata of a training step that draws random numbers. Other
/// programs store none, since two Functions made from one of them must draw different numbers.
void record_position(Program& program, RandomPosition position);

}  // namespace gradcut::runtime
