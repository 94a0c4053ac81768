// The options and the model's checksum that a job's checkpoint records, and their use in resuming.
#pragma once

#include "gradcut/fine_tune.hpp"

namespace gradcut::fine_tuning {

using Notes = std::map<std::string, std::string>;

/// Builds `TrainOptions::notes`. `model` is the checksum of the model's file.
Notes notes_of(const FineTuneOptions& options, std::int64_t model);

class SavedRun {
 public:
  explicit SavedRun(std::string path);

  /// Fills in unset options from the checkpoint. Throws for an option that contradicts the
  /// checkpoint.
  FineTuneOptions continued(FineTuneOptions options) const;
  /// Whether the checkpoint is of version 1, whose runs put the head after a classifier's logits.
  bool stacks_head() const { return !notes_.contains("model"); }
  /// Throws unless this is the model that the run began with, or the one that it wrote.
  void require_model(std::int64_t checksum, const Program& program, const std::string& name) const;

 private:
  std::string path_;
  std::map<std::string, Tensor> tensors_;
  Notes notes_;
};

}  // namespace gradcut::fine_tuning
