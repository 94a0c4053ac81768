#include "io/onnx/roles.hpp"

#include <array>
#include <sstream>

namespace gradcut::onnx {
namespace {

using Role = Initialiser::Role;

/// The value of each has a name on each line.
constexpr std::array<std::pair<std::string_view, Role>, 3> keys{
    {{"gradcut.parameters", Role::trained},
     {"gradcut.frozen", Role::frozen},
     {"gradcut.buffers", Role::buffer}}};

}  // namespace

Properties to_metadata(const StatedRoles& roles) {
  Properties metadata;
  for (const auto& [key, wanted] : keys) {
    std::string names;
    for (const auto& [name, role] : roles) {
      if (role == wanted) names += name + '\n';
    }
    if (!names.empty()) metadata.push_back({std::string(key), names});
  }
  return metadata;
}

StatedRoles stated_roles(const Properties& metadata) {
  StatedRoles roles;
  for (const Property& property : metadata) {
    for (const auto& [key, role] : keys) {
      std::istringstream lines(property.key == key ? property.value : "");
      for (std::string name; std::getline(lines, name);) roles[name] = role;
    }
  }
  return roles;
}

}  // namespace gradcut::onnx
