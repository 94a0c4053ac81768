// A CSV file as named columns. One pass finds what each column holds, and a second converts those
// that are wanted, so no more than the text and the result are ever in memory.
#pragma once

#include <functional>

#include "data/csv_records.hpp"
#include "data/csv_statistics.hpp"
#include "data/names.hpp"
#include "data/text.hpp"
#include "gradcut/data.hpp"

namespace gradcut::data {

/// Positions in `CsvFile::names()`.
using Columns = std::vector<std::size_t>;

/// One tensor to be read from a file.
struct ColumnRequest {
  /// The columns to read, which become the columns of an f64 matrix.
  Columns columns;
  /// If `classes` is set, the single column holds labels and becomes an i64 vector. If it is set
  /// but empty, the classes are found from the column.
  std::optional<Classes> classes = {};
};

struct ColumnValues {
  Tensor tensor;
  Classes classes;
};

/// An open CSV file. Its errors give only the cause, since `formats::reading` adds the path.
class CsvFile {
 public:
  /// A first record that has all of the `expected` names is the header, whatever it looks like.
  CsvFile(const std::string& path, const CsvOptions& options, const Names& expected);

  bool has_header() const { return has_header_; }
  std::size_t rows() const { return rows_; }
  /// The names of all columns, except unnamed empty ones and pandas' index.
  const Names& names() const { return names_; }
  const ColumnStatistics& statistics(std::size_t column) const {
    return statistics_[places_[column]];
  }
  /// Whether the column is the first and has no name in the header, as is usual for row labels.
  bool is_row_label(std::size_t column) const;

  /// Finds a column by name, in any letter case. Throws if two columns have the name.
  std::optional<std::size_t> find(const std::string& name) const;
  /// Finds a column as `find` does, but also throws if no column has the name.
  std::size_t at(const std::string& name) const;

  std::vector<ColumnValues> read(const std::vector<ColumnRequest>& requests) const;

 private:
  void collect_statistics();
  void name_columns();
  char decimal_mark(const std::vector<ColumnRequest>& requests) const;
  double number_at(const CsvRecord& record, std::size_t column, char decimal) const;
  std::string place(std::size_t row, std::size_t column) const;

  Converted file_;
  std::string_view text_;
  std::optional<char> given_decimal_;
  CsvShape shape_{};
  /// The first record of the table, and the number of the last non-empty row above it.
  CsvRecord first_;
  std::size_t title_row_ = 0;
  bool has_header_ = true;
  std::size_t rows_ = 0;
  std::size_t last_row_ = 0;
  /// The statistics of each column of the file, including those that `names_` leaves out.
  std::vector<ColumnStatistics> statistics_;
  Names names_;
  /// For each name, the position of its cell in a record.
  std::vector<std::size_t> places_;
  NameIndex index_;
};

}  // namespace gradcut::data
