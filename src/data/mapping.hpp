// The two ways to map data to a model's inputs: from a table's columns, and from named arrays.
#pragma once

#include <optional>

#include "data/arrays.hpp"
#include "gradcut/data_mapping.hpp"

namespace gradcut::data {

// For both functions, `schema` is the model's schema with the options' scale applied.
MappedData map_table(const Program& model, const std::string& path, TargetUse use,
                     const DataOptions& options, DataSchema schema);
MappedData map_arrays(const Program& model, const Arrays& arrays, TargetUse use,
                      const DataOptions& options, DataSchema schema);

/// The number of elements that an input takes per row, or nothing if a dim after the first is
/// symbolic.
std::optional<std::int64_t> row_size(const Value& input);

/// The file in an argument of `--data`, which may be `NAME=FILE`.
std::string path_in(const std::string& argument);

}  // namespace gradcut::data
