// A strong Wolfe line search. It lengthens its step until a minimum is bracketed, and then narrows
// the bracket. Each guess is the minimum of the cubic through two probes. A loss that is not finite
// counts as too high.
#include "train/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace gradcut::training {
namespace {

/// The minimum of the cubic through two probes, clamped to the limits. If the cubic has no minimum,
/// it is half way between them.
double cubic_minimum(const Probe& a, const Probe& b, double low, double high) {
  const double mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root =
      std::copysign(std::sqrt(mixed * mixed - a.slope * b.slope), b.length - a.length);
  const double found =
      b.length - (b.length - a.length) * (b.slope + root - mixed) / (b.slope - a.slope + 2 * root);
  return std::isfinite(found) ? std::clamp(found, low, high) : (low + high) / 2;
}

}  // namespace

double search_line(const Probe& start, double first_length, double resolution,
                   const std::function<Probe(double length)>& probe) {
  constexpr double enough_fall = 1e-4;
  constexpr double enough_flattening = 0.9;
  constexpr int most_probes = 25;
  Probe best = start;
  std::optional<Probe> far_end;
  double length = first_length;
  for (int count = 0; count < most_probes; ++count) {
    const Probe here = probe(length);
    const Probe before = best;
    if (!(here.loss <= start.loss + enough_fall * length * start.slope) || here.loss >= best.loss ||
        !std::isfinite(here.slope)) {
      far_end = here;
    } else {
      if (std::abs(here.slope) <= -enough_flattening * start.slope) return length;
      if (here.slope * (far_end ? far_end->length - best.length : 1) >= 0) far_end = best;
      best = here;
    }
    if (!far_end) {
      length = cubic_minimum(before, here, 1.1 * length, 10 * length);
      continue;
    }
    const double low = std::min(best.length, far_end->length);
    const double width = std::abs(best.length - far_end->length);
    if (width < resolution) break;
    length = cubic_minimum(best, *far_end, low + 0.1 * width, low + 0.9 * width);
  }
  return best.length;
}

}  // namespace gradcut::training
