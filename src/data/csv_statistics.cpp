#include "data/csv_statistics.hpp"

#include <cmath>

#include "data/cells.hpp"

namespace gradcut::data {
namespace {

void count_mark(MarkCount& count, std::string_view cell, std::size_t at, std::size_t row) {
  if (at + 4 != cell.size() || !grouped_number_in(cell, cell[at] == '.' ? ',' : '.')) {
    ++count.decimal;
    return;
  }
  if (count.doubtful++ == 0) {
    count.doubtful_row = row;
    count.doubtful_cell = cell;
  }
  count.has_trailing_zero |= cell.ends_with('0');
}

}  // namespace

void ColumnStatistics::add(std::string_view cell, std::size_t row) {
  const std::optional<double> number = number_in(cell);
  if (cells == 0) origin = number.value_or(0);
  counts_rows &= number == origin + static_cast<double>(cells);
  ++cells;
  if (number) {
    ++numbers;
    if (*number != std::trunc(*number)) ++fractions;
    if (const std::size_t at = cell.find_first_of(".,"); at == std::string_view::npos) {
      ++unmarked;
    } else {
      count_mark(cell[at] == '.' ? points : commas, cell, at, row);
    }
  } else if (truth_in(cell)) {
    ++truths;
  } else if (is_meant_as_number(cell)) {
    ++numbers;
  } else if (!is_missing(cell)) {
    if (texts++ == 0) first_text = cell;
    if (cell == first_text) ++first_text_count;
  }
}

DecimalMark find_decimal_mark(const std::vector<const ColumnStatistics*>& columns,
                              bool is_comma_separated) {
  std::size_t points = 0;
  std::size_t commas = 0;
  for (const ColumnStatistics* column : columns) {
    points += column->points.decimal;
    commas += column->commas.decimal;
  }
  // The commoner mark wins, so that the error is reported for the odd cell out.
  if (points + commas > 0) return {commas > points ? ',' : '.'};
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const ColumnStatistics& column = *columns[i];
    if (column.commas.doubtful > 0) return {',', i};
    // Comma-separated files use decimal points, but no decimal format writes both 980 and 147.000.
    const bool is_mixed = column.unmarked > 0 && column.points.has_trailing_zero;
    if (column.points.doubtful > 0 && (!is_comma_separated || is_mixed)) return {'.', i};
  }
  return {};
}

}  // namespace gradcut::data
