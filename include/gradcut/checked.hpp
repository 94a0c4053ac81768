// Checked mode: each op runs on guarded copies of its operands, and is checked against its schema.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace gradcut {

/// Which results checked mode treats as an error.
enum class StopAt : std::uint8_t { nothing, nan, non_finite };

/// The settings of checked mode, for `Options::checked`.
struct CheckedMode {
  /// Makes it an error for an op to give a NaN, or a NaN or an infinity.
  StopAt stop_at = StopAt::nothing;
  /// Checks fused kernels as they really run. By default they are left unfused, so that the log and
  /// the errors name single ops. The results are the same.
  bool keep_fusion = false;
};

/// What checked mode has seen. Operands and outputs are given by their values' names.
struct CheckLog {
  /// An op has written to an operand.
  struct Mutation {
    std::string op;
    std::string operand;
    bool operator==(const Mutation& other) const = default;
  };
  /// An op's output lies in an operand's memory.
  struct Alias {
    std::string op;
    std::string operand;
    std::string output;
    bool operator==(const Alias& other) const = default;
  };

  /// The ops, in the order in which they ran.
  std::vector<std::string> ops;
  std::vector<Mutation> mutations;
  std::vector<Alias> aliases;
  /// The number of ops that ran, and were checked, after the log was full. The log holds a million.
  std::size_t unlogged = 0;
};

/// The log as text.
std::string to_string(const CheckLog& log);

}  // namespace gradcut
#pragma GCC visibility pop
