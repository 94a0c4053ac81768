// Microkernels that mask and softmax attention's scores while they are in cache.
//
// The scores are kept transposed, with a row for each key and a lane for each query, so that a
// softmax runs down the columns and needs no sum across a vector's lanes.
#pragma once

#include <cstdint>

#include "backend/cpu/machine.hpp"

namespace gradcut::backend::cpu {

/// The shape that the scores of a block of queries share with their gradients and masks. Rows have
/// room for whole vectors, and the lanes beyond the queries may hold anything.
struct ScoreShape {
  std::int64_t keys;
  std::int64_t queries;
  std::int64_t stride;
};

/// Contiguous rows that lie `stride` apart. A mask has one for each query.
template <class Element>
struct Rows {
  const Element* data;
  std::int64_t stride;
};

/// A key whose score gets this much added, or is replaced by this, has a weight of exactly zero
/// beside any key whose score is above `least_live_score`.
constexpr float hiding_score = -1e30F;
constexpr float least_live_score = -1e20F;

template <class T>
struct ScoreKernels {
  /// These two clear `seen` for each key that the mask hides from all queries, and `plain` for each
  /// whose score it changes for any.
  void (*survey_keep)(Rows<std::uint8_t> keep, const ScoreShape& shape, std::uint8_t* seen,
                      std::uint8_t* plain);
  void (*survey_bias)(Rows<T> bias, const ScoreShape& shape, std::uint8_t* seen,
                      std::uint8_t* plain);
  /// These two turn rows for each query into rows for each key.
  void (*transpose_keep)(Rows<std::uint8_t> keep, const ScoreShape& shape, T* to);
  void (*transpose)(Rows<T> rows, const ScoreShape& shape, T* to);
  /// scores = where(keep, scores, fill) + bias. Either mask may be null.
  void (*mask)(const ScoreShape& shape, const T* keep, T fill, const T* bias, T* scores);
  /// Finds each query's largest score.
  void (*find_largest)(const ScoreShape& shape, const T* scores, T* largest);
  /// Replaces the scores with their exponentials times `factor`, which may be null, and `largest`
  /// with the scale that makes weights of these.
  void (*forward)(const ScoreShape& shape, const T* factor, bool clears_nans, T* largest,
                  T* scores);
  /// Replaces the scores with the weights, and the weights' gradient with that of the scores. It
  /// overwrites `largest`.
  void (*backward)(const ScoreShape& shape, const T* factor, bool clears_nans, T* largest,
                   T* scores, T* gradients);
  /// Copies rows, and multiplies row r by `scales[r * scale_step]`.
  void (*scale_rows)(Rows<T> from, std::int64_t rows, std::int64_t columns, const T* scales,
                     std::int64_t scale_step, T* to, std::int64_t to_stride);
};

template <class T>
const ScoreKernels<T>& score_kernels(Isa isa);
template <>
const ScoreKernels<float>& score_kernels(Isa isa);

}  // namespace gradcut::backend::cpu
