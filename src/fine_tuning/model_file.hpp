// The model of a job: an ONNX file or a program file, as a program, and written back.
#pragma once

#include "gradcut/fine_tune.hpp"
#include "gradcut/head.hpp"

namespace gradcut::fine_tuning {

class ModelFile {
 public:
  ModelFile(std::string path, const FineTuneOptions& options);

  /// Of the graph and the weights, as the file states them. So it outlasts changes to the importer.
  std::int64_t checksum() const;

  /// Edits the graph, for the programs that are opened and the files that are written from now on.
  /// The first of the options' outputs, if there are any, is what the head takes.
  Head add_head(HeadOptions options);
  /// The first output, for a head that is to go after it whatever it is.
  std::string first_output() const;

  /// For a program file, only the program is filled in.
  onnx::Imported open() const;
  /// An ONNX file keeps its graph, and gets the weights and the metadata of `trained`.
  void write(const Program& trained, const std::string& path) const;

 private:
  std::string path_;
  onnx::ImportOptions options_;
  std::optional<onnx::Model> onnx_;
  Program program_;
  std::optional<Head> head_;
};

}  // namespace gradcut::fine_tuning
