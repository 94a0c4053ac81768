// This process, its child processes and its shared libraries. The calls that only the tool makes,
// for signals and terminals, are declared in gradcut/detail/process.hpp.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

namespace gradcut::os {

std::int64_t process_id();
/// The file of the running program. The path is empty if that is unknown.
std::filesystem::path executable_path();

/// Runs a program from the PATH and waits for it. `command` is its name and then its arguments. Its
/// standard error and its exit status are dropped: the result says only why it could not start.
std::error_code run_program(std::vector<std::string> command, std::FILE* input, std::FILE* output);

/// Whether libraries that are loaded later can see a library's symbols.
enum class Symbols : std::uint8_t { local, global };
/// Loads a shared library for good, as `dlopen` does, and returns its handle or null.
void* load_library(const std::string& file, Symbols symbols);
/// The address of a symbol in a loaded library, or null.
void* find_symbol(void* library, const char* name);
/// Returns and clears the cause of this thread's last failure to load a library or find a symbol.
std::string take_loader_error();
/// The file from which the code or data at this address was loaded, or an empty string.
std::string library_path_of(const void* address);

}  // namespace gradcut::os
