// Running the programs, as a user does.
#pragma once

#include "support/support.hpp"

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

/// Runs one of the executables of the folder `programs`.
Outcome run_program(const std::string& name, Names arguments);
/// The path of a file of the project.
std::string source_path(const std::string& name);
