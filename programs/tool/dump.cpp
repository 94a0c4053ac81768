#include <fmt/core.h>

#include "tool/commands.hpp"

namespace tool {

void dump(const ModelRequest& model, const std::string& part) {
  const auto [program, crossing] = part_of(ModelFile(model).open().program, part, model.path);
  fmt::print("{}", to_string(program));
  if (crossing) fmt::print("\nbackward receives\n{}", to_string(*crossing));
}

}  // namespace tool
