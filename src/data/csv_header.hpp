// Whether the first record of a table is its header.
#pragma once

#include "data/csv_records.hpp"
#include "data/csv_statistics.hpp"

namespace gradcut::data {

/// `below` surveys the columns under `first`. It throws where the record could be either.
bool is_header(const CsvRecord& first, const std::vector<ColumnStatistics>& below);

}  // namespace gradcut::data
