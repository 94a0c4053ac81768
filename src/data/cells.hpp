// Parses the text of one cell. Every cell that is passed here has been trimmed.
#pragma once

#include <optional>
#include <string_view>

namespace gradcut::data {

/// Whether the cell is empty, is `NA` or the like, or is a spreadsheet's error.
bool is_missing(std::string_view cell);

/// Parses TRUE or FALSE, in any letter case.
std::optional<bool> truth_in(std::string_view cell);

/// Parses a finite number with this decimal mark, and with no thousands separator.
std::optional<double> number_in(std::string_view cell, char decimal);
/// Parses a number with either decimal mark.
std::optional<double> number_in(std::string_view cell);
/// Parses a number that has the other mark as its thousands separator, such as `1.537,07` if
/// `decimal` is a comma.
std::optional<double> grouped_number_in(std::string_view cell, char decimal);

/// Whether the cell looks like a number, as `1,537.07`, `1 537` and `12%` do. Such cells must be
/// reported, and not taken for classes.
bool is_meant_as_number(std::string_view cell);

}  // namespace gradcut::data
