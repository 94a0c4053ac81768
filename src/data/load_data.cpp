// Loads the arguments of `--data` as a table or as named arrays.
#include <algorithm>
#include <cmath>
#include <filesystem>

#include "data/mapping.hpp"
#include "formats/files/files.hpp"

namespace gradcut {
namespace {

/// One argument of `--data`: `FILE` or `NAME=FILE`.
struct DataFile {
  std::optional<std::string> name;
  std::string path;
};

DataFile parse_argument(const std::string& argument) {
  std::error_code ignored;
  const std::size_t sign = argument.find('=');
  if (sign == std::string::npos || std::filesystem::exists(argument, ignored))
    return {std::nullopt, argument};
  return {argument.substr(0, sign), argument.substr(sign + 1)};
}

bool is_table(std::string path) {
  if (formats::extension_of(path) == ".gz") path.resize(path.size() - 3);
  const std::string extension = formats::extension_of(path);
  return extension == ".csv" || extension == ".tsv" || extension == ".tab" || extension == ".txt" ||
         extension == ".data";
}

void add_file(data::Arrays& all, const DataFile& file) {
  if (const std::string extension = formats::extension_of(file.path);
      extension == ".xlsx" || extension == ".xls" || extension == ".ods")
    fail("cannot read {}: it is a workbook: save the sheet as CSV", file.path);
  const data::Arrays own = data::map_file(file.path);
  if (const std::size_t count = own.tensors.size() + own.others.size(); file.name && count != 1)
    fail("{} holds {} tensors, so it cannot be given one name", file.path, count);
  const auto new_name = [&](const std::string& stored) {
    const std::string name = file.name.value_or(
        stored.empty() ? std::filesystem::path(file.path).stem().string() : stored);
    if (all.tensors.contains(name) || all.others.contains(name))
      fail("the data has two tensors named {}", printable(name));
    return name;
  };
  for (const auto& [name, tensor] : own.tensors) all.tensors.emplace(new_name(name), tensor);
  for (const auto& [name, array] : own.others) all.others.emplace(new_name(name), array);
}

DataSchema schema_with_scale(const Program& model, const DataOptions& options) {
  DataSchema schema = schema_of(model);
  if (options.scale) schema.scale = options.scale;
  if (schema.scale && (!std::isfinite(*schema.scale) || *schema.scale == 0))
    fail("the scale must be a finite number other than 0, but it is {}", *schema.scale);
  return schema;
}

/// Refuses a label with a line break, since the schema is stored with one class on each line.
MappedData checked(MappedData data) {
  for (const std::string& label : data.schema.classes) {
    if (label.find('\n') != std::string::npos)
      fail("{} has a label with a line break in it: {}", data.sources[target_name],
           printable(label));
  }
  return data;
}

}  // namespace

std::string data::path_in(const std::string& argument) { return parse_argument(argument).path; }

std::optional<std::int64_t> data::row_size(const Value& input) {
  Sizes sizes;
  const Shape shape = input.shape();
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    if (!shape[axis].is_static()) return std::nullopt;
    sizes.push_back(shape[axis].size());
  }
  return sizes.count();
}

MappedData map_data(const Program& model, const Batch& tensors, TargetUse target,
                    const DataOptions& options) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail("the data's {} is no tensor", printable(name));
  }
  return data::map_arrays(model, {tensors}, target, options, schema_with_scale(model, options));
}

MappedData load_data(const Program& model, const std::vector<std::string>& files, TargetUse target,
                     const DataOptions& options) {
  if (files.empty()) fail("there is no data file");
  data::Arrays arrays;
  for (const std::string& argument : files) {
    const DataFile file = parse_argument(argument);
    if (!is_table(file.path)) {
      add_file(arrays, file);
      continue;
    }
    if (files.size() > 1) fail("{} is a table, so it must be the only data file", file.path);
    if (file.name) {
      fail(
          "there is no file {}, and a table cannot be given a name: choose its columns with "
          "--features and --target",
          argument);
    }
    return checked(
        data::map_table(model, file.path, target, options, schema_with_scale(model, options)));
  }
  return checked(
      data::map_arrays(model, arrays, target, options, schema_with_scale(model, options)));
}

}  // namespace gradcut
