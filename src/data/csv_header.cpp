#include "data/csv_header.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "data/cells.hpp"
#include "data/names.hpp"

namespace gradcut::data {
namespace {

/// With fewer rows than this, a pattern in the first row may well be chance.
constexpr std::size_t enough_rows = 10;

[[noreturn]] void doubt(const CsvRecord& first, const std::string& cause) {
  fail("row {} could be a header or data, since {}: say which with --header or --no-header",
       first.row, cause);
}

/// How many of the first numbers are whole, and rise in equal steps.
std::size_t rising_run(const std::vector<double>& numbers) {
  if (numbers.size() < 2 || numbers[1] <= numbers[0]) return 0;
  std::size_t run = 0;
  while (run < numbers.size() && numbers[run] == std::trunc(numbers[run]) &&
         numbers[run] == numbers[0] + static_cast<double>(run) * (numbers[1] - numbers[0]))
    ++run;
  return run;
}

/// Throws unless the first record is clearly a header. Where every column is text, only repeated
/// texts tell a header from data.
void require_header_of_texts(const CsvRecord& first, const std::vector<ColumnStatistics>& below) {
  bool has_classes = false;
  for (std::size_t i = 0; i < below.size(); ++i) {
    if (!below[i].is_text() || first.cells[i].empty()) continue;
    if (below[i].top_cell_repeats > 0)
      doubt(first, fmt::format("every column is text, and {} comes again below",
                               printable(first.cells[i])));
    has_classes |= below[i].first_text_count > 1 || is_usual_target(first.cells[i]);
  }
  if (!has_classes) doubt(first, "every column is text");
}

/// Throws unless the first record is clearly data. A record with numbers above all numeric columns
/// may still be a header of column numbers, years or wavelengths.
void require_data(const CsvRecord& first, const std::vector<ColumnStatistics>& below) {
  std::vector<double> numbers;
  bool has_fractions = false;
  bool has_lone_text = false;
  bool has_class = false;
  bool all_count_rows = true;
  for (std::size_t i = 0; i < below.size(); ++i) {
    const ColumnStatistics& column = below[i];
    const std::string_view cell = first.cells[i];
    if (cell.empty()) continue;
    if (!column.is_text()) {
      if (const std::optional<double> number = number_in(cell)) numbers.push_back(*number);
      has_fractions |= column.fractions > 0;
      all_count_rows &= column.counts_rows;
    } else if (column.top_cell_repeats > 0) {
      has_class = true;
    } else if (is_usual_target(cell) ||
               (column.cells >= enough_rows && column.first_text_count > 2)) {
      doubt(first, fmt::format("no other row has {} in column {}", printable(cell), i + 1));
    } else {
      has_lone_text = true;
    }
  }
  const std::size_t run = rising_run(numbers);
  if (has_class || run == 0) return;
  const bool counts_from_zero = run == numbers.size() && numbers[0] == 0 && numbers[1] == 1;
  // The last number may head the target column, which pandas numbers from 0 again.
  const bool rises = run >= 3 && run + 1 >= numbers.size();
  const bool is_unlike_the_rest =
      has_fractions || has_lone_text || (below[0].cells >= enough_rows && !all_count_rows);
  if (counts_from_zero || (rises && is_unlike_the_rest))
    doubt(first, "its numbers count up as those of columns do");
}

}  // namespace

bool is_header(const CsvRecord& first, const std::vector<ColumnStatistics>& below) {
  std::size_t texts = 0;
  std::size_t numbers = 0;
  for (std::size_t i = 0; i < below.size(); ++i) {
    const std::string_view cell = first.cells[i];
    // An empty column below says nothing, unless the file has no other row.
    if (below[i].is_text() || is_missing(cell) || (below[i].is_empty() && below[i].cells > 0))
      continue;
    ++(is_meant_as_number(cell) || truth_in(cell) ? numbers : texts);
  }
  if (texts > 0 && numbers > 0) doubt(first, "it has both texts and numbers where numbers belong");
  if (numbers > 0) require_data(first, below);
  if (texts + numbers == 0) require_header_of_texts(first, below);
  return numbers == 0;
}

}  // namespace gradcut::data
