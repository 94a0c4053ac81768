// The files of `--data`, as tensors for a model's inputs and a target.
#pragma once

#include "tool/table_layout.hpp"

namespace tool {

struct DataRequest {
  /// Each is FILE, or NAME=FILE for one that holds a single tensor.
  std::vector<std::string> files;
  /// A tensor, or columns of a CSV file.
  std::vector<std::string> target;
  /// Of a CSV file, in order. By default the model's, or all that are not the target.
  std::vector<std::string> features;
  gradcut::CsvOptions csv;
};

struct MappedData {
  /// Under the names of the model's inputs, and `target_name`.
  gradcut::Batch tensors;
  /// By the same names: where each comes from.
  std::map<std::string, std::string> sources;
  TableLayout layout;
};

inline constexpr const char* target_name = "data.target";

/// `known` is that of the file that the model was trained on.
MappedData read_data(const DataRequest& request, const std::vector<std::string>& inputs,
                     bool needs_target, const TableLayout& known);

/// With commas between them, and only the first and the last few of many.
std::string listed(const std::vector<std::string>& names);

}  // namespace tool
