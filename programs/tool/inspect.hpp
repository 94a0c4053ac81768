// The commands that look into a model.
#pragma once

#include "tool/model.hpp"

namespace tool {

struct LookRequest {
  ModelRequest model;
  std::string inputs;
  bool forward = false;
  bool json = false;
  gradcut::Options options;
};

enum class InputGradients : std::uint8_t { if_nothing_else, always };
/// It tells of the dims that it assumes, if they `matter`. An input named `focus` keeps its
/// gradient.
gradcut::inspect::Subject subject_of(const LookRequest& request, bool dims_matter,
                                     InputGradients inputs = InputGradients::if_nothing_else,
                                     const std::string& focus = "");

void inspect(const LookRequest& request, std::optional<std::size_t> depth);
void why(const LookRequest& request, const std::string& value);
/// False if a check has failed.
bool check(const LookRequest& request, const gradcut::inspect::CheckOptions& checks);
void profile(const LookRequest& request, double seconds, const std::string& trace);
void report(const LookRequest& request, double seconds, const std::string& output);

struct DumpRequest {
  /// `loaded`, `joint`, `forward`, `backward`, `plan`, or a pass. By default it is the part.
  std::string stage;
  std::string part;
  /// By default, by the end of the output.
  std::string format;
  std::string output;
  bool diff = false;
  gradcut::inspect::Filter filter;
};
std::vector<std::string> stage_names();
void dump(const LookRequest& look, DumpRequest request);

}  // namespace tool
