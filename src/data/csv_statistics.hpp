// The column statistics that the first pass over a CSV file collects, and the decimal mark that
// follows from them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradcut::data {

/// Counts the numbers in a column that contain one mark: a point, or a comma.
struct MarkCount {
  /// The count of numbers such as `0.25`, whose mark can only be decimal.
  std::size_t decimal = 0;
  /// The count of numbers such as `2.515`, whose mark may separate thousands, and the first one.
  std::size_t doubtful = 0;
  std::size_t doubtful_row = 0;
  std::string doubtful_cell;
  /// Whether a doubtful number ends in a zero, as `147.000` does.
  bool has_trailing_zero = false;
};

struct ColumnStatistics {
  void add(std::string_view cell, std::size_t row);

  bool is_empty() const { return numbers + truths + texts == 0; }
  /// A few texts among numbers are bad cells, but among TRUE and FALSE they are further classes.
  bool is_text() const { return texts > 0 && texts + truths > numbers; }
  bool is_boolean() const { return truths > 0 && numbers + texts == 0; }

  std::size_t cells = 0;
  std::size_t numbers = 0;
  std::size_t truths = 0;
  std::size_t texts = 0;
  /// The counts of numbers that are not whole, and of numbers that are written with no mark.
  std::size_t fractions = 0;
  std::size_t unmarked = 0;
  MarkCount points;
  MarkCount commas;

  /// Whether the cells go up by one from `origin`.
  bool counts_rows = true;
  double origin = 0;

  std::string first_text;
  /// How often `first_text` occurs in the column.
  std::size_t first_text_count = 0;
  /// How often the column's cell in the first record occurs again below it.
  std::size_t top_cell_repeats = 0;
};

/// The decimal mark of some columns of numbers.
struct DecimalMark {
  char mark = '.';
  /// If no cell proves that the mark is decimal, the position of a column in which that matters.
  std::optional<std::size_t> doubtful_column = {};
};
DecimalMark find_decimal_mark(const std::vector<const ColumnStatistics*>& columns,
                              bool is_comma_separated);

}  // namespace gradcut::data
