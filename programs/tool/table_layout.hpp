// How a model's CSV file was read, kept with the model so that the next file is read alike.
#pragma once

#include "tool/model.hpp"

namespace tool {

/// Each is empty if it is not known.
struct TableLayout {
  std::vector<std::string> features = {};
  std::vector<std::string> target = {};
  /// If the target is text.
  gradcut::Classes classes = {};
};

TableLayout stored_layout(const ModelFile& file);

/// Columns without names are not stored, since their numbers say nothing of another file.
void store_layout(const TableLayout& layout, gradcut::onnx::Model& model);

}  // namespace tool
