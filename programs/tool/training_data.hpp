// The files of `--data`, as tensors for a model's inputs and a target.
#pragma once

#include "tool/model.hpp"

namespace tool {

struct DataRequest {
  /// Each is FILE, or NAME=FILE for one that holds a single tensor.
  std::vector<std::string> files;
  /// A tensor, or columns of a CSV file.
  std::vector<std::string> target;
  /// Of a CSV file, in order. By default all that are not the target.
  std::vector<std::string> features;
  gradcut::CsvOptions csv;
};

struct MappedData {
  /// Under the names of the model's inputs, and `target_name`.
  gradcut::Batch tensors;
  /// By the same names: where each comes from.
  std::map<std::string, std::string> sources;
  /// The columns that were taken, so that another file is read alike.
  std::vector<std::string> target;
  std::vector<std::string> features;
  /// If the target is text.
  gradcut::Classes classes;
};

inline constexpr const char* target_name = "data.target";

/// `classes` are those that the target must have, if it is text and they are known.
MappedData read_data(const DataRequest& request, const std::vector<std::string>& inputs,
                     bool needs_target, const gradcut::Classes& classes);

/// With commas between them, and only the first and the last few of many.
std::string listed(const std::vector<std::string>& names);

}  // namespace tool
