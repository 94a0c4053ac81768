// The two ways from data to a model's inputs: from the columns of a table, and from named arrays.
#pragma once

#include <optional>

#include "data/arrays.hpp"
#include "gradcut/data_mapping.hpp"

namespace gradcut::data {

// `schema` is the model's, with the scale of the options.
MappedData map_table(const Program& model, const std::string& path, TargetUse use,
                     const DataOptions& options, DataSchema schema);
MappedData map_arrays(const Program& model, const Arrays& arrays, TargetUse use,
                      const DataOptions& options, DataSchema schema);

/// The numbers that an input takes for each row, unless one of its later dims is symbolic.
std::optional<std::int64_t> row_size(const Value& input);

/// The file in an argument of `--data`, which may be `NAME=FILE`.
std::string path_in(const std::string& argument);

}  // namespace gradcut::data
