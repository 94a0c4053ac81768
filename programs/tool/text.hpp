// Text for the tool's output.
#pragma once

#include <cstdio>
#include <string>

namespace tool {

/// A quoted JSON string in ASCII, which cannot steer a terminal. Bytes that are not UTF-8 become
/// U+FFFD.
std::string json_string(const std::string& text);

/// Prints lines, with every control character but the newline escaped.
void say(std::FILE* stream, std::string_view text);

/// How the start of a line chooses its colour.
enum class Style : unsigned char { headings, diff, verdicts };
/// Prints escaped lines to standard output, in colour if that is a terminal and NO_COLOR is not
/// set.
void show(std::string_view text, Style style = Style::headings);

}  // namespace tool
