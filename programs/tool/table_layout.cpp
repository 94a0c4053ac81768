#include "tool/table_layout.hpp"

#include <algorithm>

namespace tool {
namespace {

namespace onnx = gradcut::onnx;
using Names = std::vector<std::string>;

// Each entry of the metadata has a text on each line.
constexpr std::string_view features_key = "gradcut.features";
constexpr std::string_view target_key = "gradcut.target";
constexpr std::string_view classes_key = "gradcut.classes";

Names stored(const onnx::Model& model, std::string_view key) {
  Names lines;
  for (const onnx::Property& property : model.metadata) {
    for (std::string_view rest = property.value; property.key == key && !rest.empty();) {
      lines.emplace_back(rest.substr(0, rest.find('\n')));
      rest.remove_prefix(std::min(lines.back().size() + 1, rest.size()));
    }
  }
  return lines;
}

void store(onnx::Model& model, std::string_view key, const Names& lines) {
  if (lines.empty()) return;
  std::erase_if(model.metadata, [&](const onnx::Property& old) { return old.key == key; });
  model.metadata.push_back({std::string(key), ""});
  for (const std::string& line : lines) model.metadata.back().value += line + '\n';
}

bool are_names(const Names& columns) {
  const auto is_number = [](const std::string& name) {
    return name.find_first_not_of("0123456789") == std::string::npos;
  };
  const auto has_break = [](const std::string& name) {
    return name.find('\n') != std::string::npos;
  };
  return !std::ranges::all_of(columns, is_number) && std::ranges::none_of(columns, has_break);
}

}  // namespace

TableLayout stored_layout(const ModelFile& file) {
  const std::optional<onnx::Model>& model = file.onnx();
  if (!model) return {};
  return {stored(*model, features_key), stored(*model, target_key), stored(*model, classes_key)};
}

void store_layout(const TableLayout& layout, onnx::Model& model) {
  if (are_names(layout.features)) {
    store(model, features_key, layout.features);
    if (are_names(layout.target)) store(model, target_key, layout.target);
  }
  store(model, classes_key, layout.classes);
}

}  // namespace tool
