#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tool/commands.hpp"

namespace tool {

namespace gc = gradcut;

void inspect(const ModelRequest& model) {
  const gc::onnx::Imported imported = ModelFile(model).open();
  std::vector<std::array<std::string, 4>> rows;
  for (const gc::Value& input : imported.program.inputs())
    rows.push_back({"input", input.name(), to_string(input.type()), ""});
  for (const gc::Value& output : imported.program.outputs())
    rows.push_back({"output", output.name(), to_string(output.type()), ""});
  std::vector<gc::onnx::Initialiser> state = imported.initialisers;
  std::ranges::stable_sort(state, {}, &gc::onnx::Initialiser::role);
  constexpr std::array roles{"trained", "frozen", "buffer", "constant", "tied"};
  std::int64_t tensors = 0;
  std::int64_t numbers = 0;
  for (const gc::onnx::Initialiser& entry : state) {
    rows.push_back({roles.at(static_cast<std::size_t>(entry.role)), entry.name,
                    to_string(entry.type), entry.reason});
    if (entry.role != gc::onnx::Initialiser::Role::trained) continue;
    ++tensors;
    numbers += gc::to_sizes(entry.type.shape).count();
  }
  std::array<std::size_t, 3> widths{};
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& [role, name, type, reason] : rows) {
    fmt::print("{:{}}  {:{}}  {}\n", role, widths[0], name, widths[1],
               reason.empty() ? type : fmt::format("{:{}}  {}", type, widths[2], reason));
  }
  fmt::print("\ntrained: {} numbers in {} tensors\n", numbers, tensors);
  report_import(imported);
}

}  // namespace tool
