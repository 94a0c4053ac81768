// The library's table of options, as flags of a command.
#pragma once

#include <CLI/CLI.hpp>

#include "gradcut/fine_tune.hpp"

namespace tool {

/// Adds a flag for each option that has one of these uses, or for every option if `uses` is 0. The
/// flags fill in `options`, which must outlive the parsing.
void add_option_flags(CLI::App& command, gradcut::FineTuneOptions& options, unsigned uses = 0);

/// Throws a usage error if options are out of range, or do not go together.
void check_usage(const gradcut::FineTuneOptions& options);

}  // namespace tool
