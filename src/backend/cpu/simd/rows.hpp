// Microkernels over contiguous rows of T: reductions, softmax, norms, depthwise products and Adam.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

enum class ReduceOp : std::uint8_t { sum, max, min };

template <class T>
struct ReduceKernels {
  /// Folds a run into one number.
  T (*along)(const T* run, std::int64_t count);
  /// Folds `rows` runs that lie `stride` apart into the run `totals`, element by element.
  void (*across)(const T* first, std::int64_t rows, std::int64_t stride, std::int64_t count,
                 T* totals);
};

/// The exponentials of one row, less its largest element.
template <class T>
struct RowExponentials {
  T shift;
  /// Zero only for a row that is all minus infinity.
  double total;
};

/// One step of Adam with its bias corrections folded into two factors.
template <class T>
struct AdamFactors {
  T beta1;
  T one_minus_beta1;
  T beta2;
  T one_minus_beta2;
  T root_scale;
  T epsilon;
  T step_size;
  /// What its decay leaves of a weight.
  T kept;
};

template <class T>
struct RunPair {
  const T* first;
  const T* second;
};

template <class T>
struct RowKernels {
  std::array<ReduceKernels<T>, 3> reductions;
  /// As the sum's `across`, of the squared distances from the run `centres`.
  void (*squares_across)(const T* first, std::int64_t rows, std::int64_t stride, std::int64_t count,
                         const T* centres, T* totals);
  /// Writes exp(x - shift) to `out`, unless that is null.
  RowExponentials<T> (*exponentials)(const T* row, std::int64_t count, T* out);
  /// out = (x - shift) * scale + offset.
  void (*affine)(const T* x, std::int64_t count, T shift, T scale, T offset, T* out);
  /// `in` is weight, gradient, mean and square; `out` is weight, mean and square.
  void (*adam)(const AdamFactors<T>& factors, const std::array<const T*, 4>& in,
               const std::array<T*, 3>& out, std::int64_t count);
  /// The sum of (a - shift) * (b - shift).
  T (*dot)(const T* a, const T* b, std::int64_t count, T shift);
  /// out = (x - shift - y * slope) * scale.
  void (*residual)(const T* x, const T* y, std::int64_t count, T shift, T slope, T scale, T* out);
  /// The sum over pairs of runs of their products, element by element; or `out` plus that.
  void (*sum_of_products)(std::span<const RunPair<T>> pairs, std::int64_t count, T* out,
                          bool accumulate);
};

template <class T>
const RowKernels<T>& row_kernels(Isa isa);
template <>
const RowKernels<float>& row_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
