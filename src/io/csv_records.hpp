// From the bytes of a CSV file to its cells.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradcut::io {

/// As UTF-8 without a byte-order mark, from that or from UTF-16.
std::string decoded_text(std::string_view bytes);

struct CsvRecord {
  /// As a spreadsheet counts rows, from 1.
  std::size_t row = 0;
  /// Without their quotes, or the spaces round them.
  std::vector<std::string> cells;
};

/// Goes through the records that have anything in them, until `visit` returns false.
void for_each_record(std::string_view text, char delimiter,
                     const std::function<bool(const CsvRecord&)>& visit);

struct CsvShape {
  char delimiter;
  /// The cells that most records have.
  std::size_t width;
};
/// By the first records. `text` loses a first line such as `sep=;`, but not that line's end.
CsvShape find_shape(std::string_view& text, std::optional<char> delimiter);

}  // namespace gradcut::io
