// From the cells of a CSV file to columns of numbers. One pass finds what each column holds, and a
// second converts it, so no more than the text and the result are ever in memory.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "gradcut/data.hpp"
#include "io/csv_records.hpp"
#include "io/files.hpp"

namespace gradcut {
namespace {

using io::CsvRecord;

/// A cell of spaces alone has been trimmed to nothing.
bool is_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 10> marks{"",    "NA",  "N/A",  "n/a",  "#N/A",
                                                   "NaN", "nan", "NULL", "null", "?"};
  return std::ranges::count(marks, cell) > 0;
}

std::optional<double> number_in(std::string_view cell, char decimal) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  if (cell.find(decimal == '.' ? ',' : '.') != std::string_view::npos) return std::nullopt;
  std::string plain(cell);
  std::ranges::replace(plain, ',', '.');
  double number = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  if (error != std::errc() || end != plain.data() + plain.size() || !std::isfinite(number))
    return std::nullopt;
  return number;
}

bool is_number(std::string_view cell) { return number_in(cell, '.') || number_in(cell, ','); }

/// Such as `1,537.07`, `1 537` and `12%`, which must be reported, and not taken for classes.
bool is_meant_as_number(std::string_view cell) {
  // In UTF-8, the spaces and the signs of currencies start with C2 or E2.
  const auto is_letter = [](unsigned char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c > 0xc2 && c != 0xe2);
  };
  return is_number(cell) || (cell.find_first_of("0123456789") != std::string_view::npos &&
                             std::ranges::none_of(cell, is_letter) &&
                             cell.find_first_of("<>+/:") == std::string_view::npos &&
                             cell.find('-', 1) == std::string_view::npos);
}

/// As `1,234` could be, and `0,234` and `1,23` could not.
bool could_be_thousands(std::string_view cell) {
  const std::size_t first = cell.find_first_not_of("+-");
  const std::size_t comma = cell.find(',');
  return comma + 4 == cell.size() && comma > first && comma - first <= 3 && cell[first] != '0';
}

struct Column {
  std::string name;
  /// What it holds below the first record.
  std::size_t numbers = 0;
  std::size_t texts = 0;
  bool counts_rows = true;

  bool is_used = true;
  bool is_text = false;
  std::map<std::string, std::int64_t, std::less<>> classes = {};
  std::vector<double> values = {};
};

class CsvReader {
 public:
  CsvReader(std::string_view text, const CsvOptions& options)
      : text_(text),
        options_(options),
        shape_(io::find_shape(text_, options.delimiter)),
        columns_(shape_.width) {
    if (options.decimal.value_or('.') != '.' && options.decimal != ',')
      fail("the decimal mark must be a point or a comma");
    survey();
    name_columns();
    choose_columns();
  }

  Table read() {
    for_each_row([&](const CsvRecord& record) {
      for (std::size_t i = 0; i < columns_.size(); ++i) {
        if (columns_[i].is_used) columns_[i].values.push_back(convert(record, i));
      }
    });
    Table table;
    for (Column& column : columns_) {
      if (!column.is_used) continue;
      if (column.values.empty()) fail("it has a header, but no rows");
      table.names.push_back(column.name);
      if (column.is_text) table.classes[column.name] = sort_classes(column);
      table.columns[column.name] =
          tensor(std::exchange(column.values, {})).to(column.is_text ? i64 : f64);
    }
    return table;
  }

 private:
  /// A line above the table has another width, or has been padded to it.
  bool is_title(const CsvRecord& record) const {
    return record.cells.size() != shape_.width ||
           (shape_.width > 1 && std::all_of(record.cells.begin() + 1, record.cells.end(),
                                            [](const std::string& cell) { return cell.empty(); }));
  }

  template <class Visit>
  void for_each_row(const Visit& visit) const {
    io::for_each_record(text_, shape_.delimiter, [&](const CsvRecord& record) {
      if (record.row >= first_.row + (has_header_ ? 1 : 0)) visit(record);
      return true;
    });
  }

  void survey() {
    io::for_each_record(text_, shape_.delimiter, [&](const CsvRecord& record) {
      if (is_title(record)) {
        title_row_ = record.row;
      } else {
        first_ = record;
      }
      return first_.row == 0;
    });
    if (first_.row == 0) fail("it has no table");
    std::size_t rows = 0;
    std::optional<double> origin;
    for_each_row([&](const CsvRecord& record) {
      if (record.cells.size() != shape_.width) {
        fail("row {} has {}, but most rows have {}", record.row,
             counted(record.cells.size(), "cell"), shape_.width);
      }
      for (std::size_t i = 0; i < columns_.size(); ++i) {
        if (!is_missing(record.cells[i]))
          ++(is_meant_as_number(record.cells[i]) ? columns_[i].numbers : columns_[i].texts);
      }
      const std::optional<double> index = number_in(record.cells[0], '.');
      if (rows == 0) origin = index;
      columns_[0].counts_rows &= index && index == origin.value_or(0) + static_cast<double>(rows++);
    });
  }

  /// A header has text wherever there are numbers below. Anything in between could be either.
  bool find_header() const {
    std::size_t texts = 0;
    std::size_t numbers = 0;
    bool counts_columns = columns_.size() > 1;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      counts_columns &= first_.cells[i] == std::to_string(i);
      if (columns_[i].texts > columns_[i].numbers || first_.cells[i].empty()) continue;
      ++(is_number(first_.cells[i]) ? numbers : texts);
    }
    if ((texts > 0 && numbers > 0) || counts_columns) {
      fail("row {} could be a header, or data{}: say whether there is a header", first_.row,
           counts_columns ? "" : " with a bad cell");
    }
    return numbers == 0;
  }

  void name_columns() {
    has_header_ = options_.header ? *options_.header : find_header();
    if (!has_header_ && title_row_ > 0 && !options_.header) {
      fail(
          "row {} does not fit the {} below it, which have no header: if it is a title, say that "
          "there "
          "is no header, and if the commas are decimal, give another delimiter",
          title_row_, counted(shape_.width, "column"));
    }
    std::set<std::string> names;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      Column& column = columns_[i];
      const std::string& cell = first_.cells[i];
      if (!has_header_ && !is_missing(cell)) ++(is_number(cell) ? column.numbers : column.texts);
      column.name = has_header_ && !cell.empty() ? cell : std::to_string(i + 1);
      // A delimiter at the end of each line leaves an empty column, and pandas writes its index.
      column.is_used = !cell.empty() || (column.numbers + column.texts > 0 &&
                                         !(has_header_ && i == 0 && column.counts_rows));
      if (column.is_used && !names.insert(column.name).second)
        fail("two columns are named {}", printable(column.name));
    }
  }

  void choose_columns() {
    std::vector<std::string> names;
    for (Column& column : columns_) {
      if (column.is_used) names.push_back(column.name);
      column.is_used &=
          options_.columns.empty() || std::ranges::count(options_.columns, column.name) > 0;
      const auto known = options_.classes.find(column.name);
      column.is_text = known != options_.classes.end() || column.texts > column.numbers;
      for (std::size_t i = 0; known != options_.classes.end() && i < known->second.size(); ++i)
        column.classes.emplace(known->second[i], i);
    }
    for (const std::string& name : options_.columns) {
      if (std::ranges::count(names, name) == 0)
        fail("it has no column {} among [{}]{}", printable(name), join(names),
             suggestion(name, names));
    }
    decimal_ = options_.decimal ? *options_.decimal : find_decimal();
  }

  /// The mark that more cells have, so that the odd one out is reported.
  char find_decimal() const {
    std::size_t points = 0;
    std::size_t commas = 0;
    std::string doubt;
    bool is_sure = false;
    for_each_row([&](const CsvRecord& record) {
      for (std::size_t i = 0; i < columns_.size(); ++i) {
        const std::string& cell = record.cells[i];
        if (!columns_[i].is_used || columns_[i].is_text) continue;
        points += cell.find('.') != std::string::npos ? 1 : 0;
        if (cell.find(',') == std::string::npos || !is_number(cell)) continue;
        if (commas++ == 0) doubt = place(record, i) + " has " + cell;
        is_sure |= !could_be_thousands(cell);
      }
    });
    if (commas <= points) return '.';
    if (!is_sure)
      fail("{}, whose comma could be decimal or mark thousands: give the decimal mark", doubt);
    return ',';
  }

  std::string place(const CsvRecord& record, std::size_t column) const {
    return fmt::format("row {}, column {}{}", record.row, column + 1,
                       has_header_ ? " (" + printable(columns_[column].name) + ")" : "");
  }

  double convert(const CsvRecord& record, std::size_t index) {
    Column& column = columns_[index];
    const std::string& cell = record.cells[index];
    if (const auto known = column.classes.find(cell); known != column.classes.end())
      return static_cast<double>(known->second);
    if (is_missing(cell))
      fail("{} has no value{}", place(record, index), cell.empty() ? "" : ", but " + cell);
    if (!column.is_text) {
      if (const std::optional<double> number = number_in(cell, decimal_)) return *number;
      fail("{} has {}, which is no number with a decimal {} and nothing else", place(record, index),
           printable(cell), decimal_ == '.' ? "point" : "comma");
    }
    if (const auto given = options_.classes.find(column.name); given != options_.classes.end())
      fail("{} has {}, which is not among [{}]", place(record, index), printable(cell),
           join(given->second));
    if (has_header_ && cell == column.name) fail("row {} repeats the header", record.row);
    return static_cast<double>(column.classes.emplace(cell, column.classes.size()).first->second);
  }

  /// They have been numbered as they came.
  Classes sort_classes(Column& column) const {
    if (const auto given = options_.classes.find(column.name); given != options_.classes.end())
      return given->second;
    Classes sorted;
    std::vector<double> moved_to(column.classes.size());
    for (const auto& [text, number] : column.classes) {
      moved_to[number] = static_cast<double>(sorted.size());
      sorted.push_back(text);
    }
    for (double& value : column.values) value = moved_to[static_cast<std::size_t>(value)];
    return sorted;
  }

  std::string_view text_;
  const CsvOptions& options_;
  io::CsvShape shape_;
  std::vector<Column> columns_;
  /// The first record of the table, which is taken for a header until that is settled.
  CsvRecord first_;
  std::size_t title_row_ = 0;
  bool has_header_ = true;
  char decimal_ = '.';
};

}  // namespace

Table load_csv(const std::string& path, const CsvOptions& options) {
  return io::reading(path, [&] {
    io::InputFile file(path);
    const std::string text = io::decoded_text({file.map().get(), file.size()});
    return CsvReader(text, options).read();
  });
}

}  // namespace gradcut
