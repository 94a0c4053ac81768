// Text for the tool's output.
#pragma once

#include <fmt/core.h>

#include <string>

namespace tool {

/// With its quotes.
inline std::string json_string(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const bool is_plain = c != '"' && c != '\\' && static_cast<unsigned char>(c) >= ' ';
    quoted += is_plain ? std::string(1, c) : fmt::format("\\u{:04x}", c);
  }
  return quoted + '"';
}

}  // namespace tool
