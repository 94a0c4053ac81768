// Patterns of names, and paths of modules.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gradcut {

/// Whether a name fits a pattern, in which `*` stands for anything.
bool matches(std::string_view pattern, std::string_view name);

/// For `a.b`: the empty path, `a` and `a.b`. Of a very deep path, the last holds all the rest.
std::vector<std::string> enclosing_modules(const std::string& path);

/// The paths with all that enclose them, each before those within it and otherwise as they came.
std::vector<std::string> module_tree(const std::vector<std::string>& paths);

/// The last part of a path, indented by its depth. The root is `(all)`.
std::string indented_module(const std::string& path);

}  // namespace gradcut
