// Help with the command line: suggestions, and completion for shells.
#pragma once

#include <CLI/CLI.hpp>

namespace tool {

/// A validator that accepts one of these words, and suggests the nearest for any other.
CLI::Validator one_of(const std::vector<std::string>& words);

/// Adds the command `completion`, the exit codes to all help, and suggestions to errors. Call it
/// last.
void finish_usage(CLI::App& app);

}  // namespace tool
