// The parts of the command line that more than one file declares.
#pragma once

#include <CLI/CLI.hpp>

#include "tool/model.hpp"

namespace tool {

/// It takes values with commas between them, and may be repeated.
CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<std::string>& list,
                      const std::string& help);
/// MODEL, and the options of importing it.
void add_model(CLI::App& command, ModelRequest& model);
/// `--device` and `--threads`.
void add_device(CLI::App& command, gradcut::Options& options);
/// `inspect`, `dump`, `why`, `check`, `profile` and `report`. `check` sets `status` if one fails.
void add_inspecting_commands(CLI::App& app, int& status);
/// `train` and `eval`. The first sets `status` if it is interrupted.
void add_training_commands(CLI::App& app, int& status);

}  // namespace tool
