// From the text of a CSV file to its cells.
#pragma once

#include <forward_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradcut::data {

struct CsvRecord {
  /// As a spreadsheet counts rows, from 1.
  std::size_t row = 0;
  /// Without their quotes, or the spaces round them. They point into the text, or into `unescaped`.
  std::vector<std::string_view> cells;
  std::forward_list<std::string> unescaped;
};

/// Goes through the records that have anything in them.
class RecordReader {
 public:
  RecordReader(std::string_view text, char delimiter) : text_(text), delimiter_(delimiter) {}

  /// False at the end of the text.
  bool next(CsvRecord& record);
  /// The rows that have been begun, empty ones included.
  std::size_t rows() const { return rows_; }
  std::size_t unread_bytes() const { return text_.size(); }

 private:
  std::string_view take_until_delimiter();
  std::string_view take_cell(CsvRecord& record);
  void skip_spaces();

  std::string_view text_;
  char delimiter_;
  std::size_t rows_ = 0;
};

struct CsvShape {
  char delimiter;
  /// The cells that most records have.
  std::size_t width;
};
/// By the first records. `text` loses a first line such as `sep=;`, but not that line's end.
CsvShape find_shape(std::string_view& text, std::optional<char> delimiter);

/// The row of whatever follows `start`, which is the first part of a file's text.
std::size_t row_after(std::string_view start, std::optional<char> delimiter);

}  // namespace gradcut::data
