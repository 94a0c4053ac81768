// Running the programs, as a user does.
#pragma once

#include "support/support.hpp"

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

/// A process that has been started. The first word is looked for on the PATH, unless it has a
/// slash.
class Process {
 public:
  explicit Process(Names command);

  void send(int signal) const;
  /// What it has printed so far.
  std::string out() const { return folder_.read("out"); }
  /// A signal that ended it gives 128 and its number.
  Outcome wait() const;

 private:
  TemporaryFolder folder_;
  int id_ = 0;
};

/// Of one of the executables of the folder `programs`.
std::string program_path(const std::string& name);
/// Runs one of those, which must not be ended by a signal.
Outcome run_program(const std::string& name, Names arguments);
/// The path of a file of the project.
std::string source_path(const std::string& name);
