// A small classifier with its data, in memory and as files.
#pragma once

#include "support/programs.hpp"

struct Problem {
  /// With `noisy`, it has dropout and a batch norm.
  explicit Problem(std::int64_t rows, bool noisy = false, std::int64_t hidden = 16);

  /// The model, followed by its loss and its accuracy. It has tensors of its own.
  gc::Program objective() const;
  gc::Data data() const { return gc::dataset(tensors); }
  /// Writes model.onnx and data.npz, and returns the command that trains them into out.onnx.
  Names command(const TemporaryFolder& folder, const Names& more) const;

  gc::Program model;
  gc::Batch tensors;
};

/// The largest distance between their parameters, and their buffers.
double state_distance(const gc::Program& a, const gc::Program& b);
