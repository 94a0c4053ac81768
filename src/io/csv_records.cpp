#include "io/csv_records.hpp"

#include <iconv.h>

#include <algorithm>
#include <map>

#include "base/fail.hpp"

namespace gradcut::io {
namespace {

std::string from_utf16(std::string_view bytes) {
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  const bool is_done = iconv(converter, &from, &unread, &to, &room) != static_cast<std::size_t>(-1);
  iconv_close(converter);
  if (!is_done) fail("it starts as UTF-16, but is not that at byte {}", bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
}

void trim(std::string& cell) {
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : {" ", "\t", "\xC2\xA0"}) {
      if (cell.starts_with(space)) cell.erase(0, space.size());
      if (cell.ends_with(space)) cell.erase(cell.size() - space.size());
    }
  }
}

/// Reads one cell, and leaves `text` at what ends it.
void take_cell(std::string_view& text, char delimiter, std::size_t row, std::string& cell) {
  cell.clear();
  if (const std::size_t start = text.find_first_not_of(' ');
      start != std::string_view::npos && text[start] == '"') {
    text.remove_prefix(start);
    while (text.starts_with('"')) {
      const std::size_t end = text.find('"', 1);
      if (end == std::string_view::npos) fail("a quote in row {} is never closed", row);
      cell += text.substr(1, end - 1);
      text.remove_prefix(end + 1);
      if (text.starts_with('"')) cell += '"';
    }
  }
  const auto* const end =
      std::ranges::find_if(text, [=](char c) { return c == delimiter || c == '\n' || c == '\r'; });
  cell.append(text.begin(), end);
  text = {end, text.end()};
  trim(cell);
}

}  // namespace

std::string decoded_text(std::string_view bytes) {
  const bool is_wide = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::string text = is_wide ? from_utf16(bytes) : std::string(bytes);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.starts_with("PK\3\4")) fail("it is a workbook or an archive: save the sheet as CSV");
  if (text.find('\0') != std::string::npos)
    fail(
        "it has zero bytes, so it is not text, or is UTF-16 with no byte-order mark: save it as "
        "UTF-8");
  return text;
}

void for_each_record(std::string_view text, char delimiter,
                     const std::function<bool(const CsvRecord&)>& visit) {
  for (CsvRecord record; !text.empty();) {
    ++record.row;
    std::size_t count = 0;
    for (bool has_more = true; has_more; ++count) {
      if (count == record.cells.size()) record.cells.emplace_back();
      take_cell(text, delimiter, record.row, record.cells[count]);
      has_more = text.starts_with(delimiter);
      text.remove_prefix(std::min<std::size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
    }
    record.cells.resize(count);
    if (!std::ranges::all_of(record.cells, &std::string::empty) && !visit(record)) return;
  }
}

CsvShape find_shape(std::string_view& text, std::optional<char> delimiter) {
  if (text.starts_with("sep=") && text.find_first_of("\r\n") == 5) {
    delimiter = delimiter.value_or(text[4]);
    text.remove_prefix(5);
  }
  // A comma comes last, since it may be the decimal mark of a file with another delimiter.
  constexpr std::size_t sample = 100;
  CsvShape shape{delimiter.value_or(','), 1};
  for (const char candidate : delimiter ? std::string{*delimiter} : "\t;,") {
    std::map<std::size_t, std::size_t> counts;
    std::size_t records = 0;
    try {
      for_each_record(text, candidate, [&](const CsvRecord& record) {
        ++counts[record.cells.size()];
        return ++records < sample;
      });
    } catch (const Error&) {
      // With the right delimiter, the error comes again when the file is read.
      if (counts.empty()) continue;
    }
    shape = {candidate, 1};
    std::size_t most = 0;
    for (const auto& [width, count] : counts) {
      if (count >= most) shape.width = width;
      most = std::max(most, count);
    }
    if (shape.width > 1) break;
  }
  return shape;
}

}  // namespace gradcut::io
