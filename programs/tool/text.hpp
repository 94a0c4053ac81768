// Text for the tool's output.
#pragma once

#include <cstdio>
#include <string>

namespace tool {

/// With its quotes, in ASCII, so that it cannot steer a terminal. What is not UTF-8 becomes U+FFFD.
std::string json_string(const std::string& text);

/// Prints lines in which nothing but their ends can steer a terminal.
void say(std::FILE* stream, std::string_view text);

/// How the start of a line chooses its colour.
enum class Style : unsigned char { headings, diff, verdicts };
/// The same on standard output, in colour if that is a terminal and NO_COLOR is not set.
void show(std::string_view text, Style style = Style::headings);

}  // namespace tool
