#include "train/common.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace gradcut::training {

bool is_named(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    std::string escaped;
    for (const char c : pattern) {
      if (c == '?' || c == '[' || c == '\\') escaped += '\\';
      escaped += c;
    }
    return fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
  });
}

void check_patterns(const Program& program, const std::vector<std::string>& patterns) {
  const Values parameters = program.parameters();
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(parameters,
                             [&](const Value& p) { return is_named({pattern}, p.name()); })) {
      refuse("the pattern {} fits no parameter{}", pattern,
             parameters.empty() ? "" : "; one is called " + parameters[0].name());
    }
  }
}

Values trainable(const Program& program, const std::vector<std::string>& frozen) {
  check_patterns(program, frozen);
  Values parameters = program.parameters();
  std::erase_if(parameters, [&](const Value& parameter) {
    return program.is_frozen(parameter.name()) || !is_float(parameter.dtype()) ||
           is_named(frozen, parameter.name());
  });
  return parameters;
}

void freeze_named(Program& program, const std::vector<std::string>& patterns) {
  check_patterns(program, patterns);
  for (const Value& parameter : program.parameters()) {
    if (is_named(patterns, parameter.name())) program.freeze(parameter.name());
  }
}

Values state_of(const Program& program) {
  Values state = program.parameters();
  for (const Value& buffer : program.buffers()) state.push_back(buffer);
  return state;
}

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.count()) * element_bytes(tensor.dtype());
}

}  // namespace gradcut::training
