// Lays out pictures with Graphviz's `dot`, which is given only sizes and numbers, and no names.
#pragma once

#include <cstddef>
#include <vector>

namespace gradcut::inspect {

/// Lengths are pixels, and y grows downward.
struct Picture {
  struct Box {
    double width = 0;
    double height = 0;
    /// The position of the box's centre.
    double x = 0;
    double y = 0;
  };
  struct Arrow {
    std::size_t from = 0;
    std::size_t to = 0;
    /// The x and y of the arrow's start, and then of the three points of each Bézier curve.
    std::vector<double> points = {};
  };

  bool points_up = false;
  std::vector<Box> boxes;
  std::vector<Arrow> arrows;
  double width = 0;
  double height = 0;
};

/// Fills in the positions in all the pictures, with one run of `dot`.
void lay_out(const std::vector<Picture*>& pictures);

}  // namespace gradcut::inspect
