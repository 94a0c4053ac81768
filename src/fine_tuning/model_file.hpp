// The model file of a fine-tuning job, ONNX or gradcut's own: opened as a program, and written
// back.
#pragma once

#include "gradcut/fine_tune.hpp"
#include "gradcut/head.hpp"

namespace gradcut::fine_tuning {

class ModelFile {
 public:
  ModelFile(std::string path, const FineTuneOptions& options);

  /// A checksum of the graph and the weights as stored, and so independent of the importer.
  std::int64_t checksum() const;

  /// Adds a head to the graph, for all later calls of `open` and `write`. If the options name
  /// outputs, the head takes the first of them.
  Head add_head(HeadOptions options);
  /// The name of the first output, for a head that is stacked on that output whatever it is.
  std::string first_output() const;

  /// Returns the model as a program. For a program file, only the field `program` is filled in.
  onnx::Imported open() const;
  /// Saves `trained`. An ONNX file keeps its graph, and gets only the weights and the metadata.
  void write(const Program& trained, const std::string& path) const;

 private:
  std::string path_;
  onnx::ImportOptions options_;
  std::optional<onnx::Model> onnx_;
  Program program_;
  std::optional<Head> head_;
};

}  // namespace gradcut::fine_tuning
