// The table that describes `FineTuneOptions`, for the tool and the bindings. It is no part of the
// API.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "gradcut/fine_tune.hpp"

#pragma GCC visibility push(default)
namespace gradcut::detail {

/// One field of `FineTuneOptions`. The tool makes its flags from these, C its settings, and Python
/// its keywords.
struct OptionInfo {
  /// What takes an option besides `fine_tune`, as bits.
  enum Use : std::uint8_t {
    importing = 1,
    evaluating = 2,
    running = 4,
    updating = 8,
    stepping = 16
  };
  /// What becomes of it on resuming.
  enum class Resuming : std::uint8_t {
    free,       ///< the checkpoint does not keep it
    inherited,  ///< it comes from the checkpoint, unless it is given
    fixed,      ///< likewise, and another value is an error
  };
  using Options = FineTuneOptions;
  using Field = std::variant<Options::Flag Options::*, Options::Count Options::*,
                             Options::Unsigned Options::*, Options::Number Options::*,
                             Options::Text Options::*, Options::List Options::*>;

  /// As in `--weight-decay`.
  std::string flag() const;

  std::string name;
  Field field;
  std::string help;
  unsigned uses = 0;
  Resuming resuming = Resuming::fixed;
  /// The only texts that it takes, if there are such.
  std::vector<std::string> choices = {};
  std::string heading = {};
};
const std::vector<OptionInfo>& option_table();

/// Throws for options that are out of range, or that do not go together.
void check_options(const FineTuneOptions& options);
/// The options that are for importing, as the importer takes them.
onnx::ImportOptions import_options(const FineTuneOptions& options);

}  // namespace gradcut::detail
#pragma GCC visibility pop
