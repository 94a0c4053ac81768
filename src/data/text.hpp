// From bytes to UTF-8 text.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace gradcut::data {

/// The result of a conversion, which stops at the first bytes that are not of the encoding.
struct Converted {
  std::unique_ptr<char[]> memory;
  std::string_view text;
  std::string from;
  /// Whether all of the bytes were converted.
  bool is_whole = true;
};

/// One call of iconv. It throws if iconv does not know an encoding.
Converted convert(std::string_view bytes, const std::string& from, const char* to = "UTF-8");

/// A file's text without its byte-order mark. The file may be gzipped. If `encoding` is empty, the
/// mark gives it, or else it is UTF-8.
Converted read_text(const std::string& path, const std::string& encoding);

}  // namespace gradcut::data
