// Finding how far to move along a direction in which the loss falls.
#pragma once

#include <functional>

namespace gradcut::training {

/// The loss and its slope along the direction, at some length.
struct Probe {
  double length = 0;
  double loss = 0;
  double slope = 0;
};

/// Returns a step length that meets the strong Wolfe conditions, or else the best length that it
/// has seen, which may be 0. It gives up on an interval shorter than `resolution`.
double search_line(const Probe& start, double first_length, double resolution,
                   const std::function<Probe(double length)>& probe);

}  // namespace gradcut::training
