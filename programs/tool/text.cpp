#include "tool/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <functional>

#include <nlohmann/json.hpp>

#include "gradcut/detail/process.hpp"
#include "gradcut/detail/text.hpp"

namespace tool {
namespace {

bool wants_colour() {
  const char* const refusal = std::getenv("NO_COLOR");
  const char* const terminal = std::getenv("TERM");
  return gradcut::detail::is_terminal(stdout) && (refusal == nullptr || *refusal == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

/// The ANSI code of a line's colour, or 0 for none.
int colour_of(std::string_view line, Style style) {
  constexpr int bold = 1;
  constexpr int red = 31;
  constexpr int green = 32;
  constexpr int cyan = 36;
  if (line.empty()) return 0;
  if (style == Style::verdicts)
    return line.starts_with("failed") ? red : (line.starts_with("passed") ? green : 0);
  if (style == Style::headings)
    return line[0] != ' ' || line.find("GFLOP/s  peak") != std::string_view::npos ? bold : 0;
  if (line[0] == '@') return cyan;
  return line[0] == '-' ? red : (line[0] == '+' ? green : 0);
}

void print_lines(std::FILE* stream, std::string_view text,
                 const std::function<int(std::string_view)>& colour) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    const std::string safe = gradcut::detail::escaped(line);
    fmt::print(stream, "{}\n",
               colour(line) == 0 ? safe : fmt::format("\x1b[{}m{}\x1b[0m", colour(line), safe));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
}

}  // namespace

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

void say(std::FILE* stream, std::string_view text) {
  print_lines(stream, text, [](std::string_view /*line*/) { return 0; });
}

void show(std::string_view text, Style style) {
  print_lines(stdout, text, [style, is_on = wants_colour()](std::string_view line) {
    return is_on ? colour_of(line, style) : 0;
  });
}

}  // namespace tool
