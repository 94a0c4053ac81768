// Decodes bytes as UTF-8 text, from any encoding.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace gradcut::data {

/// The result of a conversion, which stops at the first bytes that are invalid in the encoding.
struct Converted {
  std::unique_ptr<char[]> memory;
  std::string_view text;
  std::string from;
  /// Whether all of the bytes were converted.
  bool is_whole = true;
};

/// Converts bytes with one call of iconv. Throws if iconv does not know an encoding.
Converted convert(std::string_view bytes, const std::string& from, const char* to = "UTF-8");

/// Reads a file's text, without its byte-order mark. The file may be gzipped. If `encoding` is
/// empty, the mark decides it, and the default is UTF-8.
Converted read_text(const std::string& path, const std::string& encoding);

}  // namespace gradcut::data
