// Vector loops over contiguous runs of float32: reductions, softmax, norms, windows, random numbers
// and Adam.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

enum class Fold : std::uint8_t { sum, max, min };

struct FoldKernels {
  /// Folds a run into one number.
  float (*along)(const float* run, std::int64_t count);
  /// Folds `rows` runs that lie `stride` apart into the run `totals`, element by element.
  void (*across)(const float* first, std::int64_t rows, std::int64_t stride, std::int64_t count,
                 float* totals);
};

/// The exponentials of one row, less its largest element.
struct RowExponentials {
  float shift;
  /// Zero only for a row that is all minus infinity.
  double total;
};

/// One step of Adam with its bias corrections folded into two factors.
struct AdamFactors {
  float beta1;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float root_scale;
  float epsilon;
  float step_size;
  /// What its decay leaves of a weight.
  float kept;
};

struct RunPair {
  const float* first;
  const float* second;
};

/// Windows on a row of places of an image. Positions count pixels.
struct Windows {
  const float* image;
  std::int64_t channels;
  /// The taps of window i are at `taps` + `first` + i `step`.
  std::span<const std::int32_t> taps;
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;
};

struct RowKernels {
  std::array<FoldKernels, 3> folds;
  /// As the sum's `across`, of the squared distances from the run `centres`.
  void (*squares_across)(const float* first, std::int64_t rows, std::int64_t stride,
                         std::int64_t count, const float* centres, float* totals);
  /// Writes exp(x - shift) to `out`, unless that is null.
  RowExponentials (*exponentials)(const float* row, std::int64_t count, float* out);
  /// out = (x - shift) * scale + offset.
  void (*affine)(const float* x, std::int64_t count, float shift, float scale, float offset,
                 float* out);
  /// `in` is weight, gradient, mean and square; `out` is weight, mean and square.
  void (*adam)(const AdamFactors& factors, const std::array<const float*, 4>& in,
               const std::array<float*, 3>& out, std::int64_t count);
  /// The sum of (a - shift) * (b - shift).
  float (*dot)(const float* a, const float* b, std::int64_t count, float shift);
  /// out = (x - shift - y * slope) * scale.
  void (*residual)(const float* x, const float* y, std::int64_t count, float shift, float slope,
                   float scale, float* out);
  /// The running sums down `rows` runs that lie `stride` apart, in both `x` and `out`.
  void (*running_sums)(const float* x, std::int64_t rows, std::int64_t stride, std::int64_t count,
                       float* out);
  static constexpr std::int64_t widest_running_sum = 256;
  /// The sum over pairs of runs of their products, element by element; or `out` plus that.
  void (*sum_of_products)(std::span<const RunPair> pairs, std::int64_t count, float* out,
                          bool accumulate);
  /// For each window and channel, the first largest element and its position.
  void (*largest_at)(const Windows& windows, float* out, std::int32_t* winners);
  /// Numbers in [0, 1), four from each counter from `low` on. `low` is a multiple of 64.
  void (*uniform)(std::uint64_t key, std::uint64_t low, std::uint64_t high, std::int64_t count,
                  float* out);
};

const RowKernels& row_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
