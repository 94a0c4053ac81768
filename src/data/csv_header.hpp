// Decides whether the first record of a table is its header.
#pragma once

#include "data/csv_records.hpp"
#include "data/csv_statistics.hpp"

namespace gradcut::data {

/// `below` holds the statistics of the columns under `first`. Throws if the record could be either
/// a header or data.
bool is_header(const CsvRecord& first, const std::vector<ColumnStatistics>& below);

}  // namespace gradcut::data
