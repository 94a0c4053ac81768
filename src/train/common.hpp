// Errors and patterns, for this folder.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "gradcut/error.hpp"
#include "gradcut/program.hpp"

namespace gradcut::training {

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(fmt::format(text, std::forward<Args>(args)...));
}

/// Whether a pattern fits a parameter's name, one of its module paths, or a module that encloses
/// it. `*` stands for anything.
bool is_named(const Program& program, const std::vector<std::string>& patterns,
              const std::string& name);
/// Describes a parameter or buffer for a message, as in `encoder.query.weight (onnx::MatMul_71)`.
std::string label_of(const Program& program, const std::string& name);
/// Throws for a pattern that fits no parameter.
void check_patterns(const Program& program, const std::vector<std::string>& patterns);

/// The floating-point parameters that are not frozen, by the program or by a pattern.
Values trainable(const Program& program, const std::vector<std::string>& frozen = {});
/// Freezes the parameters that the patterns name.
void freeze_named(Program& program, const std::vector<std::string>& patterns);
/// Returns the parameters, and then the buffers.
Values state_of(const Program& program);
std::size_t bytes_of(const Tensor& tensor);

}  // namespace gradcut::training
