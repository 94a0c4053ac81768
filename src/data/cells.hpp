// What the text of one cell stands for. Every cell here has been trimmed.
#pragma once

#include <optional>
#include <string_view>

namespace gradcut::data {

/// Nothing, `NA` or the like, or a spreadsheet's error.
bool is_missing(std::string_view cell);

/// TRUE or FALSE, in any letter case.
std::optional<bool> truth_in(std::string_view cell);

/// A finite number with this decimal mark, and with no mark between thousands.
std::optional<double> number_in(std::string_view cell, char decimal);
/// A number with either decimal mark.
std::optional<double> number_in(std::string_view cell);
/// A number that has the other mark between its thousands, as `1.537,07` has if `decimal` is a
/// comma.
std::optional<double> grouped_number_in(std::string_view cell, char decimal);

/// Such as `1,537.07`, `1 537` and `12%`, which must be reported, and not taken for classes.
bool is_meant_as_number(std::string_view cell);

}  // namespace gradcut::data
