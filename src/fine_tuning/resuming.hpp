// What a job's checkpoint keeps of its options and its model, and what resuming makes of that.
#pragma once

#include "gradcut/fine_tune.hpp"

namespace gradcut::fine_tuning {

using Notes = std::map<std::string, std::string>;

/// For `TrainOptions::notes`. `model` is the checksum of its file.
Notes notes_of(const FineTuneOptions& options, std::int64_t model);

class SavedRun {
 public:
  explicit SavedRun(std::string path);

  /// The options, with the checkpoint's for those that are not set. Throws for one that contradicts
  /// it.
  FineTuneOptions continued(FineTuneOptions options) const;
  /// A checkpoint of version 1 is of a run that put its head after the logits of a classifier.
  bool stacks_head() const { return !notes_.contains("model"); }
  /// Throws unless this is the model that the run began with, or the one that it wrote.
  void require_model(std::int64_t checksum, const Program& program, const std::string& name) const;

 private:
  std::string path_;
  std::map<std::string, Tensor> tensors_;
  Notes notes_;
};

}  // namespace gradcut::fine_tuning
