// What modules and tracing need from a program beyond its API. No part of the public interface.
#pragma once

#include <any>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut::detail {

/// A token that lives as long as a program or a copy of it does, so that a parameter can tell
/// whether its tensor is still in use.
struct ProgramToken {
  /// True if the program is a trace that a compiled function keeps to itself, and replaces when it
  /// is stale.
  std::atomic<bool> is_retraced = false;
};

/// What a program remembers about the modules that it was built from.
struct ModuleNotes {
  std::shared_ptr<ProgramToken> token = std::make_shared<ProgramToken>();
  /// The identities of the modules that were arguments of the traced function, in order.
  std::vector<std::uint64_t> arguments;
  /// The names of the modules and their parameters, which `nn` keeps.
  std::any naming;
};
ModuleNotes& notes_of(Program& program);

/// The number of the ModuleScope that was opened last.
std::size_t last_scope(const Program& program);
/// Gives ModuleScopes other names, by their numbers. The paths of their ops change too.
void rename_scopes(Program& program, const std::map<std::size_t, std::string>& names);
/// Renames parameters and buffers all at once, so that two may swap names.
void rename_state(Program& program, const std::map<std::string, std::string>& names);

}  // namespace gradcut::detail
#pragma GCC visibility pop
