#include "train/common.hpp"

#include "gradcut/detail/weight_paths.hpp"

namespace gradcut::training {

bool is_named(const Program& program, const std::vector<std::string>& patterns,
              const std::string& name) {
  return detail::fits_weight(patterns, name, detail::weight_paths(program, name));
}

std::string label_of(const Program& program, const std::string& name) {
  return detail::weight_label(name, detail::weight_paths(program, name));
}

void check_patterns(const Program& program, const std::vector<std::string>& patterns) {
  detail::parameters_matching(program, patterns);
}

Values trainable(const Program& program, const std::vector<std::string>& frozen) {
  check_patterns(program, frozen);
  Values parameters = program.parameters();
  std::erase_if(parameters, [&](const Value& parameter) {
    return program.is_frozen(parameter.name()) || !is_float(parameter.dtype()) ||
           is_named(program, frozen, parameter.name());
  });
  return parameters;
}

void freeze_named(Program& program, const std::vector<std::string>& patterns) {
  check_patterns(program, patterns);
  for (const Value& parameter : program.parameters()) {
    if (is_named(program, patterns, parameter.name())) program.freeze(parameter.name());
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
