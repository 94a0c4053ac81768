// A DataSchema as entries of a model's metadata. A list has one name on each line.
#include <algorithm>

#include "base/fail.hpp"
#include "data/cells.hpp"
#include "data/names.hpp"
#include "gradcut/data_mapping.hpp"

namespace gradcut {
namespace {

constexpr const char* features_key = "gradcut.features";
constexpr const char* target_key = "gradcut.target";
constexpr const char* classes_key = "gradcut.classes";
constexpr const char* scale_key = "gradcut.scale";

data::Names lines_of(const Program& model, const char* key) {
  const auto entry = model.metadata().find(key);
  if (entry == model.metadata().end()) return {};
  data::Names lines;
  for (std::string_view rest = entry->second; !rest.empty();) {
    lines.emplace_back(rest.substr(0, rest.find('\n')));
    rest.remove_prefix(std::min(lines.back().size() + 1, rest.size()));
  }
  return lines;
}

std::string text_of(const data::Names& lines) {
  std::string text;
  for (std::string line : lines) {
    // The name will still be found, since a line break in a name matches a space.
    std::ranges::replace(line, '\n', ' ');
    text += line + '\n';
  }
  return text;
}

}  // namespace

DataSchema schema_of(const Program& model) {
  DataSchema schema{lines_of(model, features_key), lines_of(model, target_key),
                    lines_of(model, classes_key)};
  if (const data::Names scale = lines_of(model, scale_key); !scale.empty()) {
    schema.scale = data::number_in(data::trimmed(scale[0]), '.');
    if (!schema.scale)
      fail("the model's metadata has {} for {}, which is no number", printable(scale[0]),
           scale_key);
  }
  return schema;
}

void store_schema(const DataSchema& schema, Program& model) {
  model.set_metadata(features_key, text_of(schema.features));
  model.set_metadata(target_key, text_of(schema.target));
  model.set_metadata(classes_key, text_of(schema.classes));
  model.set_metadata(scale_key, schema.scale ? fmt::format("{}", *schema.scale) : "");
}

}  // namespace gradcut
