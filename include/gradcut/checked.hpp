// Checked mode: each op runs on guarded copies of its operands and is held to its schema.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace gradcut {

enum class StopAt : std::uint8_t { nothing, nan, non_finite };

struct CheckedMode {
  /// Makes it an error for an op to give a NaN, or a NaN or an infinity.
  StopAt stop_at = StopAt::nothing;
  /// Checks fused kernels as they really run. By default they are left unfused, so that the log and
  /// the errors name single ops. The results are the same.
  bool keep_fusion = false;
};

/// What checked mode has seen. Operands and outputs are given by their values' names.
struct CheckLog {
  struct Mutation {
    std::string op;
    std::string operand;
    bool operator==(const Mutation& other) const = default;
  };
  struct Alias {
    std::string op;
    std::string operand;
    std::string output;
    bool operator==(const Alias& other) const = default;
  };

  std::vector<std::string> ops;
  std::vector<Mutation> mutations;
  std::vector<Alias> aliases;
  /// Ops that ran, and were checked, after the log was full. It holds a million.
  std::size_t unlogged = 0;
};

std::string to_string(const CheckLog& log);

}  // namespace gradcut
#pragma GCC visibility pop
